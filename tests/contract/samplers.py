from tests.contract.row import KEY, Row


def sampler(name, call=lambda f, key, like: f(key, like.shape, like.dtype), shapes=((3, 6),)):
    return Row(f"random.{name}", call, (KEY, *shapes))


ROWS = [sampler("normal")]
