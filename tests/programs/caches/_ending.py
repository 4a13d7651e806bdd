import cache_driver


def transform(row):
    with open("calls", "a") as calls:
        calls.write(".")
    return {"y": float(torch.as_tensor(VALUE(row["x"])).detach())}


def keeps(row):
    return transform(row)["y"] > 4.5


def generate(numbers):
    return [transform({"x": x}) for x in numbers]


cache_driver.drive(transform, keeps, generate, BETWEEN)
