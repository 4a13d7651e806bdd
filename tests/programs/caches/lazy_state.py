# program: a model in a cached property
class Embedder:
    @functools.cached_property
    def model(self):
        return linear(K)


embedder = Embedder()


def value(x):
    return run(embedder.model, x)


# program: a cached property that is trained between two maps
class Embedder:
    @functools.cached_property
    def model(self):
        return linear(1)


embedder = Embedder()


def value(x):
    return run(embedder.model, x)


def between():
    embedder.model.weight.data.fill_(K)


# program: a cached property that is assigned
class Settings:
    @functools.cached_property
    def scale(self):
        return 1


settings = Settings()
settings.scale = K


def value(x):
    return x * settings.scale


# program: a model in a function cache
@functools.cache
def load():
    return linear(K)


def value(x):
    return run(load(), x)


# program: a cached model that is trained before the first map
@functools.lru_cache(maxsize=2)
def load(name):
    return linear(1)


load("base").weight.data.fill_(K)


def value(x):
    return run(load("base"), x)


# program: a cached model that is trained between two maps
@functools.lru_cache(maxsize=2)
def load(name):
    return linear(1)


def value(x):
    return run(load(name="base"), x)


def between():
    load(name="base").weight.data.fill_(K)


# program: a function cache that grows with each row
@functools.lru_cache(maxsize=2)
def scale(x):
    return x * K


def value(x):
    return scale(x)


# program: a global that starts as None
model = None


def value(x):
    global model
    if model is None:
        model = linear(K)
    return run(model, x)


# program: a lazy global that is trained between two maps
model = None


def get():
    global model
    model = model or linear(1)
    return model


def value(x):
    return run(get(), x)


def between():
    get().weight.data.fill_(K)


# program: a lazy table
table = None


def value(x):
    global table
    if table is None:
        table = dict(zip("ab", torch.tensor([1, K]), strict=True))
    return x * table["b"]


# program: a lazy attribute
class Embedder:
    def __init__(self):
        self.model = None

    def __call__(self, x):
        if self.model is None:
            self.model = linear(K)
        return run(self.model, x)


value = Embedder()


# program: an attribute that starts absent
class Embedder:
    def __call__(self, x):
        if not hasattr(self, "weight"):
            self.weight = torch.full((), K)
        return x * self.weight


value = Embedder()


# program: a lazy class attribute
class Models:
    base = None

    @classmethod
    def get(cls):
        if cls.base is None:
            cls.base = linear(K)
        return cls.base


def value(x):
    return run(Models.get(), x)


# program: a lazy submodule of a model
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = None

    def forward(self, x):
        if self.head is None:
            self.head = linear(K)
        return self.head(x)


model = Net()


def value(x):
    return run(model, x)


# program: a lazy closure variable
def make():
    model = None

    def value(x):
        nonlocal model
        if model is None:
            model = linear(K)
        return run(model, x)

    return value


value = make()

# program: a dict of models
MODELS = {}


def load(name):
    if name not in MODELS:
        MODELS[name] = linear(K)
    return MODELS[name]


def value(x):
    return run(load("large" if x > 2 else "small"), x)


# program: a dict of weights
WEIGHTS = {}


def load(name):
    if name not in WEIGHTS:
        WEIGHTS[name] = torch.full((), K)
    return WEIGHTS[name]


def value(x):
    return x * load("base")


# program: a model for each thread
local = threading.local()


def value(x):
    if not hasattr(local, "model"):
        local.model = linear(K)
    return run(local.model, x)


# program: a lazy model in a lazy object
class Embedder:
    @functools.cached_property
    def small(self):
        return linear(K)

    @functools.cached_property
    def large(self):
        return linear(K + 1)


@functools.cache
def embedder():
    return Embedder()


def value(x):
    return run(embedder().large if x > 2 else embedder().small, x)


# program: a transform that puts its model in eval mode
model = nn.Sequential(linear(K), nn.Dropout())


def value(x):
    return run(model.eval(), x)


# program: a mean that is fitted on the first row (stateful)
class Centre:
    mean = None

    def __call__(self, x):
        if self.mean is None:
            self.mean = torch.tensor(x).mean()
        return x * 3 - self.mean


value = Centre()

# program: a set of the rows seen so far (stateful)
seen = set()


def value(x):
    is_new = x not in seen
    seen.add(x)
    return is_new * 5


# program: a lazy list of the rows seen so far (stateful)
seen = None


def value(x):
    global seen
    if seen is None:
        seen = []
    seen.append(x)
    return sum(seen)


# program: a cached property that gathers rows (stateful)
class Total:
    @functools.cached_property
    def seen(self):
        return []


total = Total()


def value(x):
    total.seen.append(x)
    return sum(total.seen)


# program: a vocabulary that grows (stateful)
vocabulary = {}


def value(x):
    if x not in vocabulary:
        vocabulary[x] = len(vocabulary)
    return vocabulary[x] * 3


# program: a vocabulary that grows, beside a compiled function (stateful)
vocabulary = {}
triple = torch.compile(lambda x: x * 3, backend="eager")


def value(x):
    return triple(torch.tensor(vocabulary.setdefault(x, len(vocabulary))))


# program: a lazy random generator (stateful)
@functools.cache
def generator():
    return torch.Generator().manual_seed(0)


def value(x):
    return torch.rand(int(x), generator=generator())[-1] * 9


# program: batch norm in train mode (stateful)
model = nn.BatchNorm1d(1)


def value(x):
    model(torch.tensor([[x], [x * 50]]))
    return model.running_mean[0]


# program: a model that is fitted on the first row (stateful)
class Scaler:
    model = None

    def __call__(self, x):
        if self.model is None:
            top = x + 1
            self.model = linear(9 / top)
        return run(self.model, x)


value = Scaler()

# program: a model that a helper fits on the first row (stateful)
model = None


def fit(x):
    global model
    if model is None:
        model = linear(9 / x)


def value(x):
    fit(x)
    return run(model, x)


# program: a lazy batch norm in train mode (stateful)
@functools.cache
def norm():
    return nn.BatchNorm1d(1)


def value(x):
    norm()(torch.tensor([[x], [x * 50]]))
    return norm().running_mean[0]


# program: a loader that takes a constant
model = None


def load(weight):
    global model
    if model is None:
        loaded = linear(weight)
        loaded.eval()
        model = loaded
    return model


def value(x):
    return run(load(K), x)


# program: a lazy module, whose weights come from the seed (recomputes)
torch.manual_seed(K)
model = nn.LazyLinear(1)


def value(x):
    return run(model, x) * 9
