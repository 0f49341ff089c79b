from scaler._native import doubled

__all__ = ["doubled"]
