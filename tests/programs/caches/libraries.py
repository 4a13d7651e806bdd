# program: absl's flags (ecosystem)
from absl import flags

flags.DEFINE_integer("scale", 1, "")
FLAGS = flags.FLAGS
FLAGS(["program", "--scale=K"])


def value(x):
    return x * FLAGS.scale


# program: absl's flags through their module (ecosystem)
from absl import flags

flags.DEFINE_integer("scale", 1, "")
flags.FLAGS(["program", "--scale=K"])


def value(x):
    return x * flags.FLAGS.scale


# program: an absl flag's holder (ecosystem)
from absl import flags

SCALE = flags.DEFINE_integer("scale", 1, "")
flags.FLAGS(["program", "--scale=K"])


def value(x):
    return x * SCALE.value


# program: a function that gin configures (ecosystem)
import gin


@gin.configurable
def value(x, scale=1):
    return x * scale


gin.parse_config("value.scale = K")

# program: a class and a macro of gin's (ecosystem)
import gin


@gin.configurable
class Step:
    def __init__(self, scale=1):
        self.scale = scale


gin.parse_config(["SCALE = K", "Step.scale = %SCALE"])


def value(x):
    return x * Step().scale


# program: loguru (ecosystem)
from loguru import logger


@logger.catch
def value(x):
    logger.trace("row")
    return x * K


# program: beartype and jaxtyping (ecosystem)
from beartype import beartype
from jaxtyping import Float


def scale(x: Float[torch.Tensor, "n"]) -> Float[torch.Tensor, "n"]:
    return x * K


@beartype
def value(x: float):
    return run(scale, x)


# program: attrs (ecosystem)
import attrs


@attrs.frozen
class Settings:
    scale: int = attrs.field(default=K, validator=attrs.validators.instance_of(int))


def value(x):
    return x * Settings().scale


# program: pydantic's TypeAdapter (ecosystem)
import pydantic


class Settings(pydantic.BaseModel):
    scale: int = K


adapter = pydantic.TypeAdapter(list[Settings])


def value(x):
    return x * adapter.validate_python([{}])[0].scale


# program: weights that Accelerate has offloaded to disk (ecosystem)
import accelerate

model = nn.Sequential(linear(K))
accelerate.utils.offload_state_dict("offload", model.state_dict())
accelerate.disk_offload(model, "offload", torch.device("cpu"))


def value(x):
    return run(model, x)


# program: Accelerate's mixed precision (ecosystem)
import accelerate

model = accelerate.Accelerator(mixed_precision="bf16", cpu=True).prepare(linear(K))


def value(x):
    return run(model, x)


# program: DistributedDataParallel (ecosystem)
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.distributed.init_process_group(
    "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
)
model = nn.parallel.DistributedDataParallel(linear(K))


def value(x):
    with torch.no_grad():
        return run(model, x)


# program: a DTensor (ecosystem)
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.distributed.init_process_group(
    "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
)
weight = distribute_tensor(torch.tensor([K * 1.0]), init_device_mesh("cpu", (1,)), [Shard(0)])


def value(x):
    return (weight * x).full_tensor()[0]


# program: an IterableDataset (ecosystem)
import datasets

scales = datasets.Dataset.from_dict({"scale": [K]}).to_iterable_dataset().map(dict)


def value(x):
    return x * next(iter(scales))["scale"]


# program: a tensor that is marked as dynamic
import torch._dynamo

weight = torch.full((2,), K)


def value(x):
    torch._dynamo.mark_dynamic(weight, 0)
    return x * weight[0]
