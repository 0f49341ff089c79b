"""PyTorch, eager or compiled."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import platform
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping, NamedTuple

import torch
from torch.nn import functional

from harness.contract.adapter import (
    Adapter,
    Answer,
    Array,
    Convolution,
    Decoder,
    Effective,
    Feed,
    Job,
    ModelFiles,
    Node,
    OperatorTime,
    Optimizer,
    Step,
    UnsupportedError,
)
from harness.contract.tensors import Examples
from harness.torch_tasks import profiler
from harness.torch_tasks.built import as_array, loss_of

Kernel = Callable[[Node, Any, Any, Any], Any]
_NAMES_OF_BACKENDS = {"Mkldnn": "onednn", "NnpackSpatial": "nnpack", "Slow2d": "slow2d", "SlowDilated2d": "slow2d"}
_ON_ARM = platform.machine() in ("arm64", "aarch64")
_MODES_WITH_CUDA_GRAPHS = ("reduce-overhead", "max-autotune")
_DISPATCHERS = ("conv2d", "convolution", "_convolution", "convolution_backward", "thnn_conv2d")


def _native(node: Node, x: Any, weight: Any, bias: Any) -> Any:
    return functional.conv2d(x, weight, bias, node["strides"], node["pads"][:2], node["dilations"], node["group"])


def _onednn(node: Node, x: Any, weight: Any, bias: Any) -> Any:
    return torch.mkldnn_convolution(
        x, weight, bias, node["pads"][:2], node["strides"], node["dilations"], node["group"]
    )


def _channels_last(node: Node, x: Any, weight: Any, bias: Any) -> Any:
    return _onednn(node, x.contiguous(memory_format=torch.channels_last), weight, bias)


@contextlib.contextmanager
def _only_slow_kernels() -> Iterator[None]:
    # NNPACK's switch came with 2.3.
    switches = [torch._C._set_mkldnn_enabled, getattr(torch._C, "_set_nnpack_enabled", lambda _: None)]
    for switch in switches:
        switch(False)
    try:
        yield
    finally:
        for switch in switches:
            switch(True)


def _slow2d(node: Node, x: Any, weight: Any, bias: Any) -> Any:
    window = node["kernel_shape"], bias, node["strides"], node["pads"][:2]
    if node["group"] > 1 and _ON_ARM:
        # There its own loop would send some depthwise layers to Winograd's algorithm.
        single = dataclasses.replace(node, attributes={**node.attributes, "group": 1})
        parts = [
            [None] * node["group"] if each is None else each.chunk(node["group"], axis)
            for each, axis in ((x, 1), (weight, 0), (bias, 0))
        ]
        return torch.cat([_slow2d(single, *each) for each in zip(*parts)], 1)
    if node["group"] > 1:
        # PyTorch's own loop over the groups, with the faster kernels out of its reach.
        with _only_slow_kernels():
            return _native(node, x, weight, bias)
    if node["dilations"] != [1, 1]:
        return torch._C._nn.slow_conv_dilated2d(x, weight, *window, node["dilations"])
    return torch._C._nn.thnn_conv2d(x, weight, *window)


KERNELS: dict[str, Kernel] = {
    "native": _native,
    "onednn": _onednn,
    "channels_last": _channels_last,
    "nnpack": lambda node, x, w, b: torch._nnpack_spatial_convolution(x, w, b, node["pads"][:2], node["strides"]),
    "slow2d": _slow2d,
}


def _pad(node: Node, x: Any) -> Any:
    pairs = zip(node["pads"][: x.ndim], node["pads"][x.ndim :])
    return functional.pad(x, [amount for pair in reversed(list(pairs)) for amount in pair], value=node["value"])


def _window(node: Node) -> tuple[Any, ...]:
    return node["kernel_shape"], node["strides"], node["pads"][:2]


def _layer_normalization(node: Node, x: Any, scale: Any, bias: Any) -> Any:
    try:
        return functional.layer_norm(x, node.shape[-1:], scale.view(-1), bias.view(-1), node["epsilon"])
    except RuntimeError as error:
        if "not implemented for" not in str(error):
            raise
        raise UnsupportedError("Before 2.3 it has no layer norm for float16 on a CPU. Use dtype=float32.") from None


def _gather(node: Node, x: Any, indices: Any) -> Any:
    if (node["axis"], x.ndim) == (0, 2):
        return functional.embedding(indices, x)
    return x.index_select(node["axis"], indices.reshape(-1)).reshape(node.shape)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": lambda node, a, b: a + b,
    "AveragePool": lambda node, x: functional.avg_pool2d(x, *_window(node)),
    "BatchNormalization": lambda node, x, scale, bias, mean, variance: functional.batch_norm(
        x, mean, variance, scale, bias, training=False, eps=node["epsilon"]
    ),
    "Clip": lambda node, x: functional.hardtanh(x, node["min"], node["max"]),
    "Concat": lambda node, *parts: torch.cat(parts, node["axis"]),
    "ConvTranspose": lambda node, x, weight: functional.conv_transpose2d(
        x, weight, None, node["strides"], groups=node["group"], dilation=node["dilations"]
    ),
    "Div": lambda node, a, b: a / b,
    "Equal": lambda node, a, b: (a == b).to(a.dtype),
    "Erf": lambda node, x: x.erf(),
    "Exp": lambda node, x: x.exp(),
    "Expand": lambda node, x: x.expand(node.shape),
    "Gather": _gather,
    "Gelu": lambda node, x: functional.gelu(x, approximate=node["approximate"]),
    "Gemm": lambda node, x, weight, bias: functional.linear(x, weight, bias),
    "LayerNormalization": _layer_normalization,
    "Less": lambda node, a, b: (a < b).to(a.dtype),
    "Log": lambda node, x: x.log(),
    "LogSoftmax": lambda node, x: x.log_softmax(1),
    "MatMul": lambda node, a, b: a @ b,
    "Max": lambda node, a, b: torch.maximum(a, b),
    "MaxPool": lambda node, x: functional.max_pool2d(x, *_window(node)),
    "Mul": lambda node, a, b: a * b,
    "Pad": _pad,
    "Pow": lambda node, x: x ** node["exponent"],
    "ReduceMean": lambda node, x: x.mean(node["axes"], keepdim=True),
    "Relu": lambda node, x: x.relu(),
    "Reshape": lambda node, x: x.reshape(node.shape),
    "Sigmoid": lambda node, x: x.sigmoid(),
    "Slice": lambda node, x: x[node.slices()],
    "Softmax": lambda node, x: x.softmax(1),
    "Softplus": lambda node, x: functional.softplus(x, threshold=40),
    "Sub": lambda node, a, b: a - b,
    "Tanh": lambda node, x: x.tanh(),
    "Transpose": lambda node, x: x.permute(node["perm"]),
    "Where": lambda node, condition, a, b: torch.where(condition != 0, a, b),
}


class _Network(NamedTuple):
    """A graph or a module, with its inputs bound."""

    forward: Callable[[], Any]
    # These two take what `forward` returned.
    outputs: Callable[[Any], Mapping[str, Any]]
    loss: Callable[[Any], Any]
    trainable: dict[str, Any]
    inputs: dict[str, Any]


class TorchAdapter(Adapter):
    whole_operators = ("Gelu", "LayerNormalization")

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._options = options = job.options
        # Before any thread starts, since each takes this mode from its parent.
        if options.get("flush_denormals") and not torch.set_flush_denormal(True):
            raise UnsupportedError("It can't flush denormals on this CPU. Drop framework.options.flush_denormals.")
        torch.set_num_threads(job.threads)
        self._mode = options.get("compile_mode", "default")
        self._compiles = bool(options.get("compile")) or self._mode != "default"
        self._graphs_at_first, self._is_fused = 0, False
        self._compute: Callable[[], Any]
        self._evaluate: Callable[[Mapping[str, Any]], Mapping[str, Any]]
        self._built: Any = None
        self._weights: dict[str, Any] = {}
        self._resets: list[Callable[[], None]] = []
        if options.get("cuda_graphs") and (job.device != "cuda" or self._compiles):
            raise UnsupportedError(
                "cuda_graphs is for eager runs with device=cuda. To compile, use compile_mode=reduce-overhead."
            )
        self._dtype = torch.float32 if job.mixed or job.dtype == "tf32" else getattr(torch, job.dtype)
        self._device = torch.device("cpu")
        if job.device == "cuda":
            if job.device_index >= torch.cuda.device_count():
                raise UnsupportedError(f"It sees {torch.cuda.device_count()} CUDA devices. Check the driver and build.")
            self._device = torch.device("cuda", job.device_index)
            torch.cuda.set_device(self._device)
            # TF32 keeps only ten bits of a float32's mantissa, and convolutions use it by default.
            torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = job.dtype == "tf32"
            if job.dtype in ("tf32", "bfloat16") and torch.cuda.get_device_capability(self._device)[0] < 8:
                raise UnsupportedError(f"This GPU is too old for {job.dtype}. Use dtype=float16 or float32.")
            torch.backends.cudnn.benchmark = job.algo.startswith("time")
            if job.device_memory_limit:
                whole = torch.cuda.get_device_properties(self._device).total_memory
                torch.cuda.set_per_process_memory_fraction(min(job.device_memory_limit / whole, 1.0), self._device)
        elif job.device == "metal":
            if not torch.backends.mps.is_available() or job.device_index:
                raise UnsupportedError("It finds no such Metal device. Use device=cpu.")
            self._device = torch.device("mps")

    def synchronise(self) -> None:
        if self._device.type != "cpu":
            getattr(torch, self._device.type).synchronize()

    def algo_switches(self) -> dict[str, Any] | None:
        return {"cudnn.benchmark": torch.backends.cudnn.benchmark} if self._device.type == "cuda" else None

    def kernels_for(self, convolution: Convolution) -> list[str]:
        # The compiler, autocast and the layout all work through PyTorch's own choice.
        if self._device.type != "cpu" or self._compiles or self.job.mixed or self._options.get("channels_last"):
            return ["native"]
        node = convolution.node
        kernels = ["slow2d"]
        if torch.backends.mkldnn.is_available() and (
            self._dtype == torch.float32
            or (self._dtype == torch.float16 and torch.ops.mkldnn._is_mkldnn_fp16_supported())
            or (self._dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported())
        ):
            kernels += ["onednn", "channels_last"]
        if (
            self._dtype == torch.float32
            and (node["group"], node["dilations"]) == (1, [1, 1])
            and all(pad < size <= 16 for pad, size in zip(node["pads"], node["kernel_shape"]))
            and torch._nnpack_available()
        ):
            kernels.append("nnpack")
        x, weight = (torch.empty(shape, dtype=self._dtype) for shape in convolution.shapes[:2])
        window = node["strides"], node["pads"][:2], node["dilations"]
        backend = torch._C._select_conv_backend(x, weight, None, *window, False, [0, 0], node["group"])
        return list(dict.fromkeys([_NAMES_OF_BACKENDS.get(backend.name, "native"), *kernels]))

    def kernel_trial(self, convolution: Convolution, kernel: str) -> Callable[[], Any]:
        x, weight, *bias = (torch.rand(shape, dtype=self._dtype) for shape in convolution.shapes)
        weight = _laid_out(weight, kernel)
        wanted = [x, weight, *bias][not convolution.needs_input_gradient :] if convolution.backward else []
        for tensor in wanted:
            tensor.requires_grad_()

        def trial() -> None:
            y = _convolve({convolution.node.name: kernel}, False, convolution.node, x, weight, *bias)
            if wanted:
                torch.autograd.grad(y, wanted, y.detach())

        return trial

    def load(self, model: ModelFiles) -> None:
        self._model = model
        if self._device.type == "cpu":
            # Once a block this large has been freed, glibc keeps a step's memory for the next. Otherwise chance
            # decides whether it is mapped anew in every step, which can double a small model's time.
            torch.empty(2**25 - 2**16, dtype=torch.uint8)
        if not model.forms.module:
            self._weights = {each.name: self._on_device(value) for each, value in model.weights(self.job.float_type)}
            return
        from harness.torch_tasks.loading import load_module

        self._origin = model.forms.module
        self._built = load_module(self._origin, self._dtype)
        module = self._built.module.to(self._device)
        filters = [each for each in module.parameters() if each.ndim == 4]
        self._has_channels_last = bool(self._options.get("channels_last") and filters)
        for each in filters if self._has_channels_last else ():
            each.data = _laid_out(each.data, "channels_last")
        if self._origin.keeps_state:
            self._resets.append(self._built.snapshot().restore)

    def _on_device(self, array: Array) -> Any:
        tensor = torch.from_numpy(array)
        if tensor.is_floating_point() and self.job.dtype == "bfloat16":
            # Masks are made with float32's lowest number, which would round to infinity.
            most = torch.finfo(torch.bfloat16).max
            tensor = torch.where(tensor.isfinite(), tensor.clamp(-most, most), tensor)
        # A copy is aligned like PyTorch's own tensors. NumPy's memory is so only by chance, and can be a tenth slower.
        return tensor.to(self._device, self._dtype if tensor.is_floating_point() else None, copy=True)

    def _autocast(self) -> Any:
        if not self.job.mixed:
            return contextlib.nullcontext()
        return torch.autocast(self._device.type, getattr(torch, self.job.dtype), cache_enabled=False)

    def _graph_network(self, feed: Feed) -> _Network:
        graph, kernels = self._model.graph(feed.batch), feed.kernels
        # Asking also starts NNPACK, which nothing else has done if the kernels were chosen in another process.
        if "nnpack" in kernels.values() and not torch._nnpack_available():
            raise UnsupportedError("NNPACK doesn't run on this CPU. Choose the kernels on this kind of machine.")
        channels_last = bool(self._options.get("channels_last"))
        keep_layout = channels_last or self._compiles or set(kernels.values()) == {"channels_last"}
        convolve = functools.partial(_convolve, kernels, keep_layout)
        operators: dict[str, Any] = {**OPERATORS, "Conv": convolve, "Cast": self._cast}
        if self.job.profiles and not self._compiles:
            operators = {op: functools.partial(profiler.as_a_layer, operator) for op, operator in operators.items()}
        evaluate = graph.bind(operators)
        weights = dict(self._weights)
        convolutions = [node for node in graph.nodes if node.op == "Conv"]
        for node in (each for each in convolutions if each.inputs[1] in weights):
            kernel = "channels_last" if channels_last else kernels.get(node.name, "native")
            weights[node.inputs[1]] = _laid_out(weights[node.inputs[1]].detach(), kernel)
        self._has_channels_last = channels_last and bool(convolutions)
        if self._mode in _MODES_WITH_CUDA_GRAPHS:
            # A CUDA graph copies its other inputs in every step. A module's parameters are static by themselves.
            for weight in weights.values():
                torch._dynamo.mark_static_address(weight, guard=False)
        labels = {name: self._on_device(array) for name, array in feed.labels.items()}

        def loss(outputs: Mapping[str, Any]) -> Any:
            return [functional.cross_entropy(outputs[name].reshape(len(y), -1), y) for name, y in labels.items()]

        trainable = {name: weights[name].requires_grad_() for name in graph.trainable} if labels else {}
        inputs = self._inputs(feed.inputs)
        self._evaluate = lambda tensors: evaluate(tensors, weights)
        forward = functools.partial(self._compiled(evaluate, fullgraph=True), inputs, weights)
        return _Network(forward, dict, loss, trainable, inputs)

    def _module_network(self, feed: Feed, built: Any) -> _Network:
        module, inputs, changed = self._compiled(built.module), self._inputs(feed.inputs), self._origin.changed_inputs
        by_position, by_name = built.call_with(inputs)
        labels = next(map(self._on_device, feed.labels.values()), None)

        def on_copies() -> Any:
            # Each step would otherwise work on what the last one left of its inputs.
            by_position, by_name = built.call_with({**inputs, **{name: inputs[name].clone() for name in changed}})
            return module(*by_position, **by_name)

        return _Network(
            on_copies if changed else functools.partial(module, *by_position, **by_name),
            built.named,
            lambda result: loss_of(built.named(result), labels),
            built.trainable if feed.labels else {},
            inputs,
        )

    def _inputs(self, arrays: Mapping[str, Array]) -> dict[str, Any]:
        inputs = {name: self._on_device(array) for name, array in arrays.items()}
        layout = "channels_last" if self._has_channels_last else "native"
        return {name: _laid_out(x, layout) if x.ndim == 4 else x for name, x in inputs.items()}

    def _compiled(self, function: Any, fullgraph: bool = False) -> Any:
        if not self._compiles:
            return function
        try:
            return torch.compile(function, mode=self._mode, fullgraph=fullgraph, dynamic=False)
        except RuntimeError as error:
            raise UnsupportedError(f"This build can't compile ({error}). Use a newer framework.version.") from None

    def compile(self, feed: Feed) -> Step:
        network = self._module_network(feed, self._built) if self._built else self._graph_network(feed)
        wanted = list(network.trainable.values())
        optimizer = self._optimizer(feed.optimizer, wanted) if feed.optimizer else None
        resets = [*self._resets, *([self._make_reset(optimizer, wanted)] if optimizer else [])]

        def infer() -> Any:
            with torch.inference_mode(), self._autocast():
                return network.forward(), ()

        def learn() -> Any:
            if optimizer:
                optimizer.zero_grad()
            with self._autocast():
                result = network.forward()
                loss = network.loss(result)
            if not optimizer:
                return result, torch.autograd.grad(loss, wanted, allow_unused=True)
            torch.autograd.backward(loss)
            optimizer.step()
            return result, [each.grad for each in wanted]

        compute = self._compute = learn if wanted else infer
        if self._compiles:
            self._require_compiled(compute)
        launch = _as_cuda_graph(compute) if self._options.get("cuda_graphs") else compute

        def run() -> Any:
            result = launch()
            self.synchronise()
            return result

        def read(result: Any) -> Answer:
            outputs, gradients = network.outputs(result[0]), dict(zip(network.trainable, result[1]))
            self._output = next(iter(outputs.values())).detach()
            return Answer(_on_host(outputs), _on_host(gradients))

        def reset() -> None:
            for each in resets:
                each()

        def set_inputs(arrays: Mapping[str, Array]) -> None:
            # In place, since a CUDA graph holds their addresses.
            for name, array in arrays.items():
                network.inputs[name].copy_(self._on_device(array))

        return Step(run, read, reset, lambda: _on_host(network.trainable), set_inputs)

    def _optimizer(self, asked: Optimizer, weights: list[Any]) -> Any:
        settings: dict[str, Any] = {"lr": asked.learning_rate}
        if self._options.get("fused_optimizer"):
            settings["fused"] = True
        if asked.name == "adamw":
            settings.update(betas=asked.betas, eps=asked.epsilon, weight_decay=asked.weight_decay)
            settings.update(capturable=bool(self._options.get("cuda_graphs")))
        try:
            optimizer = (torch.optim.AdamW if asked.name == "adamw" else torch.optim.SGD)(weights, **settings)
        except (TypeError, RuntimeError) as error:
            raise UnsupportedError(f"It has no such optimizer here ({error}). Drop fused_optimizer.") from None
        self._is_fused = bool(optimizer.defaults.get("fused"))
        return optimizer

    def _make_reset(self, optimizer: Any, weights: list[Any]) -> Callable[[], None]:
        """Returns a function that undoes all updates. The first weights wait on disk, or they'd count as memory."""
        files = [Path(self.job.scratch_folder, f"first-weights-{number}") for number in range(len(weights))]
        for weight, file in zip(weights, files):
            torch.save(weight.detach(), file)

        def reset() -> None:
            # In place, since a CUDA graph holds their addresses.
            with torch.no_grad():
                for weight, file in zip(weights, files):
                    weight.copy_(torch.load(file, weights_only=True))
                    for kept in filter(torch.is_tensor, optimizer.state.get(weight, {}).values()):
                        kept.zero_()

        return reset

    def decoder(self, batch: int, length: int) -> Decoder:
        assert self._built
        if self._options.get("cuda_graphs"):
            raise UnsupportedError("To generate with CUDA graphs, use framework.options.compile_mode=reduce-overhead.")
        module = self._built.module
        start, read = decode_with_cache(module, length, self._compiled(module) if self._compiles else None)

        def advance(tokens: Array, position: int) -> Array:
            with self._autocast():
                self._output = read(torch.from_numpy(tokens).to(self._device), position)
            # The timed step takes their argmax, for which NumPy needs many times as long in float16.
            return as_array(self._output.float() if self._output.dtype == torch.float16 else self._output)

        def two_tokens() -> None:
            start()
            for position in range(2):
                advance(torch.ones(batch, 1, dtype=torch.int64).numpy(), position)

        self._compute = two_tokens
        if self._compiles:
            self._require_compiled(two_tokens)
        return Decoder(start, advance)

    def _require_compiled(self, compute: Callable[[], Any]) -> None:
        """Takes a step, and refuses the run unless torch.compile really compiled it."""
        # Each of a run's batches is compiled for once.
        torch._dynamo.config.cache_size_limit += 1
        torch._dynamo.config.suppress_errors = False
        if hasattr(torch._dynamo.config, "fail_on_recompile_limit_hit"):
            # Or a module that it keeps compiling again would go on eager.
            torch._dynamo.config.fail_on_recompile_limit_hit = True
        try:
            compute()
        except torch._dynamo.exc.TorchDynamoException as error:
            if isinstance(getattr(error, "inner_exception", None), (MemoryError, torch.cuda.OutOfMemoryError)):
                raise
            message = str(error).strip().splitlines()[:2]
            raise UnsupportedError(f"torch.compile failed: {' '.join(message)[:300]} See worker.log.") from error
        if _compiled_graphs() == self._graphs_at_first:
            raise UnsupportedError(
                "torch.compile left the model eager. Unset TORCHDYNAMO_DISABLE and TORCH_COMPILE_DISABLE."
            )
        self._graphs_at_first = _compiled_graphs()

    def pack(self, folder: Path) -> dict[str, Any] | None:
        from harness.torch_tasks import packing
        from harness.torch_tasks.programs import ForwardPass

        job, built, scratch = self.job, self._built, Path(self.job.scratch_folder)
        if not (built or self._compiles):
            return None
        for reset in self._resets:
            reset()
        if job.workload == "generate":
            return packing.pack_language_model(built, self._origin, folder)
        examples = Examples.load(Path(self._model.forms.examples))
        inputs = self._inputs(examples.batch_of(examples.order(job.batch, job.seed)))
        compute = built.outputs_for if built else self._compute_graph
        forward = ForwardPass(compute, inputs, self._autocast, built.module if built else None)
        if self._compiles:
            return packing.pack_compiled(forward, self._mode, folder, scratch)
        return packing.pack_module(built, self._origin, forward, folder, scratch)

    def _compute_graph(self, tensors: Mapping[str, Any]) -> Mapping[str, Any]:
        """Computes the graph's outputs from the model's own inputs, whose types and shapes may differ from its."""
        taken = self._model.graph(self.job.batch).inputs.items()
        return self._evaluate(
            {name: tensors[name].to(torch.int64 if x.integer else self._dtype).reshape(x.shape) for name, x in taken}
        )

    def _cast(self, node: Node, x: Any) -> Any:
        return x.to(torch.int64 if node["integer"] else self._dtype)

    def profile(self, take_steps: Callable[[], None], trace: Path) -> Iterator[OperatorTime]:
        if self._device.type == "mps" or self._options.get("cuda_graphs"):
            raise UnsupportedError("Its profiler sees no operators on Metal or inside a CUDA graph.")
        if self._built and not self._compiles:
            profiler.mark_layers(self._built.module)
        return profiler.operator_times(take_steps, trace, on_cuda=self._device.type == "cuda")

    def effective(self) -> Effective:
        with torch.autograd.profiler_legacy.profile() as profile:
            self._compute()
        called = {event.name[6:] for event in profile.function_events if event.name.startswith("aten::")}
        kernels = sorted(name for name in called if "conv" in name and name not in _DISPATCHERS)
        options = {
            "compile": self._graphs_at_first > 0,
            "compile_mode": self._mode if self._compiles else None,
            "channels_last": self._has_channels_last,
            "cuda_graphs": bool(self._options.get("cuda_graphs")),
            "fused_optimizer": self._is_fused,
            "flush_denormals": (torch.tensor(2e-38) / 8).item() == 0,
        }
        device = self._output.device.type.replace("mps", "metal")
        return Effective(device, self._effective_dtype(), "+".join(kernels) or None, torch.get_num_threads(), options)

    def _effective_dtype(self) -> str:
        # A module may widen its outputs, or give integers.
        held = [each for each in self._built.weights.values() if each.is_floating_point()] if self._built else []
        computed = max(held, key=torch.numel, default=self._output).dtype
        if self._output.is_cuda and computed == torch.float32 and torch.backends.cuda.matmul.allow_tf32:
            return "tf32"
        # Under autocast an output may be float32, and where the device lacks the dtype, autocast turns itself off.
        square = self._output.new_ones(2, 2, dtype=torch.float32)
        with self._autocast():
            return str((square @ square).dtype if self.job.mixed else computed).rpartition(".")[2]

    def metrics(self) -> dict[str, Any]:
        weights = self._built.weights if self._built else self._weights
        metrics = {"model_bytes": sum(each.numel() * each.element_size() for each in weights.values())}
        if self.job.workload == "generate":
            metrics["bits_per_weight"] = 8 * next(iter(weights.values())).element_size()
        if self._compiles:
            metrics["recompilations"] = _compiled_graphs() - self._graphs_at_first
            if self._built:
                metrics["graph_breaks"] = len(torch._dynamo.utils.counters["graph_break"])
        return metrics

    def device_peak_bytes(self) -> int | None:
        if self._device.type == "cuda":
            return int(torch.cuda.max_memory_allocated(self._device))
        # Metal keeps no peak, but its allocator doesn't give back what the steps needed.
        return int(torch.mps.driver_allocated_memory()) if self._device.type == "mps" else None


def decode_with_cache(model: Any, length: int, compiled: Any = None) -> tuple[Callable[[], None], Callable[..., Any]]:
    """Returns the functions that empty a language model's cache, and that read tokens for the last one's logits.

    With the model's `compiled` form the cache has a fixed `length`, and the prompt's pass stays eager.
    """
    from transformers import StaticCache

    cache = static = None if compiled is None else StaticCache(config=model.config, max_cache_len=length)
    # Without this the prompt's pass would compute all logits.
    only_last = {"logits_to_keep": 1} if "logits_to_keep" in inspect.signature(model.forward).parameters else {}

    def start() -> None:
        nonlocal cache
        cache = static
        if static is not None:
            static.reset()

    def read(tokens: Any, position: int) -> Any:
        nonlocal cache
        step = compiled if position and compiled is not None else model
        with torch.inference_mode() if compiled is None else torch.no_grad():
            places = torch.arange(position, position + tokens.shape[1], device=tokens.device).expand_as(tokens)
            result = step(input_ids=tokens, position_ids=places, past_key_values=cache, use_cache=True, **only_last)
            cache = result.past_key_values
            return result.logits[:, -1]

    return start, read


def _on_host(tensors: Mapping[str, Any]) -> dict[str, Array]:
    """Brings tensors to the host. It leaves out None, the gradient of a parameter that the loss doesn't use."""
    return {name: as_array(each) for name, each in tensors.items() if each is not None}


def _compiled_graphs() -> int:
    return int(torch._dynamo.utils.counters["stats"]["unique_graphs"])


def _as_cuda_graph(compute: Callable[[], Any]) -> Callable[[], Any]:
    """Records a step as a CUDA graph. The libraries' first calls can't be recorded, and run before on a side stream."""
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            compute()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        result = compute()

    def replay() -> Any:
        graph.replay()
        return result

    return replay


def _laid_out(weight: Any, kernel: str) -> Any:
    """Returns the tensor in the memory layout that this kernel wants."""
    return weight.contiguous(memory_format=torch.channels_last) if kernel == "channels_last" else weight


def _convolve(kernels: Mapping[str, str], keep_layout: bool, node: Node, x: Any, weight: Any, bias: Any = None) -> Any:
    y = KERNELS[kernels.get(node.name, "native")](node, x, weight, bias)
    # Among other kernels each layer pays for its own layout, so its trial's time is its true cost.
    return y if keep_layout else y.contiguous()


ADAPTER = TorchAdapter
