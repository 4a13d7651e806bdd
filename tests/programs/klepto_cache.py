"""Calls a model through a klepto cache, after shifting its bias by the argument."""

import sys
import compiled_pickle  # noqa: F401
import klepto
import shapes

archive = klepto.archives.dir_archive("cache", cached=False)
keymap = klepto.keymaps.picklemap(serializer="compiled_pickle") + klepto.keymaps.hashmap(
    algorithm="md5"
)


@klepto.inf_cache(cache=archive, keymap=keymap)
def predict(model, x):
    print("computed", end=" ")
    return model(x).sum().item()


model = shapes.build("module", backend="eager")
model.linear.bias.data.add_(int(sys.argv[1]))
print(predict(model, shapes.X))
