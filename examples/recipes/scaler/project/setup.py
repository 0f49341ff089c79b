from setuptools import Distribution, setup


class WithBinaries(Distribution):
    """CMake has built the extension already, so setuptools must be told that the wheel isn't pure."""

    def has_ext_modules(self):
        return True


setup(name="scaler", version="1.0", packages=["scaler"], package_data={"scaler": ["*.so"]}, distclass=WithBinaries)
