"""A small producer and consumer of DLPack on the CUDA driver, in place of torch."""

import ctypes
import threading
from functools import cache

import numpy as np

POINTER, SIZE = ctypes.c_void_p, ctypes.c_size_t
CALLBACK = ctypes.CFUNCTYPE(None, POINTER)
DLPACK_DTYPES = {"uint8": (1, 8), "float16": (2, 16), "float32": (2, 32)}
VERSIONED, USED = b"dltensor_versioned", b"used_dltensor_versioned"


def load_python_function(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


new_capsule = load_python_function(
    "PyCapsule_New", ctypes.py_object, POINTER, ctypes.c_char_p, POINTER
)
open_capsule = load_python_function(
    "PyCapsule_GetPointer", POINTER, ctypes.py_object, ctypes.c_char_p
)
rename_capsule = load_python_function(
    "PyCapsule_SetName", ctypes.c_int, ctypes.py_object, ctypes.c_char_p
)


class ManagedTensor(ctypes.Structure):
    """DLManagedTensorVersioned, with its nested structures flattened."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", POINTER),
        ("deleter", CALLBACK),
        ("flags", ctypes.c_uint64),
        ("data", POINTER),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("element", ctypes.c_uint8 * 2),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("offset", ctypes.c_uint64),
    )


@cache
def load_driver():
    return ctypes.CDLL("libcuda.so.1")


def call_driver(name, *arguments):
    status = getattr(load_driver(), name)(*arguments)
    if status:
        raise OSError(f"{name} failed with {status}")


def create_handle(name, *arguments):
    handle = POINTER()
    call_driver(name, ctypes.byref(handle), *arguments)
    return handle


def initialize_context():
    call_driver("cuInit", 0)
    call_driver("cuCtxSetCurrent", create_handle("cuDevicePrimaryCtxRetain", 0))


def allocate_pinned(nbytes):
    address = create_handle("cuMemAllocHost_v2", SIZE(nbytes))
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_uint8)), [nbytes])


class Stream:
    """A new non-blocking stream, or the stream with `handle`."""

    def __init__(self, handle=None):
        self.handle = POINTER(handle) if handle else create_handle("cuStreamCreate", 1)
        self.cuda_stream = self.handle.value

    def synchronize(self):
        call_driver("cuStreamSynchronize", self.handle)

    def destroy(self):
        call_driver("cuStreamDestroy_v2", self.handle)

    def make_stream_wait(self, later):
        event = create_handle("cuEventCreate", 2)
        call_driver("cuEventRecord", event, self.handle)
        call_driver("cuStreamWaitEvent", POINTER(later), event, 0)
        call_driver("cuEventDestroy_v2", event)

    def download(self, address, destination):
        call_driver(
            "cuMemcpyDtoHAsync_v2",
            POINTER(destination.ctypes.data),
            address,
            SIZE(destination.size),
            self.handle,
        )
        return destination


class StreamBlocker:
    """Blocks a stream during a `with` block, and fails if the host waits for that stream."""

    def __init__(self, stream):
        self.stream, self.released, self.wait_results = stream, threading.Event(), []
        self.callback = CALLBACK(lambda _: self.wait_results.append(self.released.wait(5)))

    def __enter__(self):
        call_driver("cuLaunchHostFunc", self.stream.handle, self.callback, None)

    def __exit__(self, *_):
        self.released.set()
        self.stream.synchronize()
        assert self.wait_results == [True], "the host waited for the stream"


class Array:
    """A copy of a NumPy array, queued on `stream`, of which it exports a `view`.

    Like a caching allocator, it overwrites its memory on that stream as soon as it is released.
    """

    # A deleter may be called after its test.
    instances = []  # noqa: RUF012

    def __init__(self, values, stream, reuse=True, view=np.asarray):
        self.instances.append(self)
        self.stream, self.reuse, self.exports, self.borrow_count = stream, reuse, [], 0
        self.values, self.address = (
            view(values),
            create_handle("cuMemAlloc_v2", SIZE(values.nbytes)),
        )
        self.offset = self.values.ctypes.data - values.ctypes.data
        self.staged = allocate_pinned(values.nbytes)
        self.staged[:] = values.ravel().view(np.uint8)
        self.upload()

    def upload(self):
        source, size = POINTER(self.staged.ctypes.data), SIZE(self.staged.size)
        call_driver("cuMemcpyHtoDAsync_v2", self.address, source, size, self.stream.handle)

    def overwrite(self):
        call_driver("cuMemsetD8Async", self.address, 0, SIZE(self.staged.size), self.stream.handle)

    def read(self, stream):
        copy = stream.download(self.address, allocate_pinned(self.staged.size))
        stream.synchronize()
        return copy.tobytes()

    def release(self, _):
        self.borrow_count -= 1
        if self.reuse and not self.borrow_count:
            self.overwrite()

    def export(self):
        values, shape_type = self.values, ctypes.c_int64 * self.values.ndim
        strides = shape_type(*(stride // values.itemsize for stride in values.strides))
        element, deleter = DLPACK_DTYPES[values.dtype.name], CALLBACK(self.release)
        layout = values.ndim, element, 1, shape_type(*values.shape), strides, self.offset
        self.exports.append(ManagedTensor((1, 3), None, deleter, 0, self.address, (2, 0), *layout))
        self.borrow_count += 1
        return ctypes.addressof(self.exports[-1])

    def __dlpack__(self, *, stream=None, max_version=None):
        self.stream.make_stream_wait(stream or 1)
        return new_capsule(self.export(), VERSIONED, None)

    def __dlpack_device__(self):
        return 2, 0


EXPORT = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(POINTER))
WORK_STREAM = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int32, ctypes.POINTER(POINTER))


@EXPORT
def export_without_order(array, out):
    out[0] = array.export()
    return 0


@WORK_STREAM
def get_work_stream(_kind, _ordinal, out):
    out[0] = Array.instances[-1].stream.cuda_stream
    return 0


class ExchangeApi(ctypes.Structure):
    """DLPackExchangeAPI. Functions that a consumer of inputs does not call are placeholders."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("previous", POINTER),
        ("allocate", EXPORT),
        ("export", EXPORT),
        ("wrap", EXPORT),
        ("view", POINTER),
        ("work_stream", WORK_STREAM),
    )


class ExchangingArray(Array):
    """An array that reports its stream through the C exchange interface, as torch does."""

    table = ExchangeApi((1, 3), None, *[export_without_order] * 3, None, get_work_stream)
    name = b"dlpack_exchange_api"
    __dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(table), name, None)


def consume_tensor(tensor, stream, destination, named_handle=None):
    """Queues a copy of `tensor` on `stream`, releases it at once, and returns its address.

    `named_handle` is the stream that is named to `__dlpack__`, if that is not `stream`.
    """
    capsule = tensor.__dlpack__(stream=named_handle or stream.cuda_stream, max_version=(1, 0))
    managed = ManagedTensor.from_address(open_capsule(capsule, VERSIONED))
    rename_capsule(capsule, USED)
    assert (tuple(managed.device), tuple(managed.shape[: managed.ndim])) == ((2, 0), tensor.shape)
    address = managed.data + managed.offset
    stream.download(POINTER(address), destination)
    managed.deleter(ctypes.addressof(managed))
    return address
