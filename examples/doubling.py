import scaler


def step():
    for number in range(10_000):
        scaler.doubled(number)
