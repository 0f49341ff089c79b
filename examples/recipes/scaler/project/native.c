#include <Python.h>

double doubled(double value);

static PyObject *call_doubled(PyObject *module, PyObject *number) {
    double value = PyFloat_AsDouble(number);
    return PyErr_Occurred() ? NULL : PyFloat_FromDouble(doubled(value));
}

static PyMethodDef methods[] = {{"doubled", call_doubled, METH_O, NULL}, {NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, methods};

PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&definition); }
