"""Objects as bytes."""

import pickle


def dumps(value: object) -> bytes:
    """Pickles functions and classes by reference if it can, since ranks run the same program."""
    try:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, AttributeError, TypeError):
        import cloudpickle

        data: bytes = cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        return data
