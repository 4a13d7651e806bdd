"""Maps the named shapes with `num_proc`, and prints the rows and who computed them."""

import functools
import json
import sys
import datasets
import transforms

found = {}
for index, name in enumerate(sys.argv[1:]):
    model = transforms.build(name)
    ways = list(transforms.ways_to_pass(model).values())
    function, arguments = ways[index % len(ways)]
    rows = transforms.rows()
    found[name] = transforms.watched(
        functools.partial(rows.map, function, fn_kwargs=arguments, num_proc=2)
    )
found["filter"] = transforms.watched(
    lambda: rows.filter(lambda row: transforms.keeps(function, row, **arguments), num_proc=2)
)


def generate(shards):
    for n in shards:
        yield transforms.value_of(model, {"n": n})


found["from_generator"] = transforms.watched(
    lambda: datasets.Dataset.from_generator(generate, gen_kwargs={"shards": [1, 2]}, num_proc=2)
)
print(json.dumps(found))
