"""The manual's recipes for diskcache, cachier and Streamlit. Prints what each computed."""

import sys

import cachier
import diskcache
import streamlit
import torch
from compiled_pickle import fingerprint

model = torch.compile(torch.nn.Linear(1, 1, bias=False), backend="eager")


def embed(x):
    print("computed", end=" ")
    return model(x).item()


def by_diskcache(*args):
    with diskcache.Cache("diskcache") as cache:
        key = fingerprint((embed, args))
        if (result := cache.get(key)) is None:
            result = cache[key] = embed(*args)
        return result


by_cachier = cachier.cachier(
    cache_dir="cachier", hash_func=lambda args, kwargs: fingerprint((embed, args, kwargs))
)(embed)


@streamlit.cache_data
def keyed(key, _x):
    return embed(_x)


def by_streamlit(x):
    return keyed(fingerprint((embed, x)), x)


for weight in sys.argv[1:]:
    model.weight.data.fill_(float(weight))
    for cached in (by_diskcache, by_cachier, by_streamlit):
        print(cached(torch.ones(1)))
