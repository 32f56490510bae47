"""Trains, evaluates and applies classifiers of product photos.

cascade3wd                                                    the demo
cascade3wd --config=cascade --data=SOURCE --workdir=DIR       [--config.seed=1 ...]
cascade3wd --config=cascade --classes=NAMES.txt --workdir=DIR [--data=SOURCE ...] [--reuse=DIR]
cascade3wd --mode=evaluate --workdir=DIR [--data=SOURCE] [--output=DIR] [--refit]
cascade3wd --mode=predict  --workdir=DIR --data=PATH --output=FILE.csv
cascade3wd --mode=search   --workdir=DIR --data=CATALOGUE --query=PHOTOS|--text=WORDS --output=FILE
cascade3wd --mode=export   --workdir=DIR --output=DIR|FILE.onnx [--int8 --data=SOURCE]
cascade3wd --mode=compare  DIR DIR ... [--output=FILE.csv]
cascade3wd --config=cascade --help                            that config's settings

No job replaces a file outside its own run folder, unless it is given --overwrite.
"""

import importlib
import io
import logging
import sys
from pathlib import Path

from absl import flags
from ml_collections import ConfigDict

from cascade3wd import presets
from cascade3wd_core import hosts, outputs, runtime
from cascade3wd_core.errors import UserError, explained
from cascade3wd_core.progress import log
from cascade3wd_core.store import buckets, cache
from cascade3wd_core.store.run import Run

TEMPLATES = ("path_from", "label_from", "product_from")
ONNX_ONLY = ("int8", "data", *TEMPLATES)  # Of an export's flags.
# The flags that each mode needs, and those that it may also take.
MODES = {
    "train": ((), ("config", "data", "classes", "workdir", "reuse", *TEMPLATES)),
    "evaluate": (("workdir",), ("data", "output", "overwrite", "refit", *TEMPLATES)),
    "predict": (("workdir", "data", "output"), ("top_k", "overwrite", "path_from")),
    "search": (("workdir", "data", "output"), ("query", "text", "top_k", "overwrite", "path_from")),
    "export": (("workdir", "output"), ("overwrite", *ONNX_ONLY)),
    "compare": ((), ("output", "overwrite")),
}
# The flags that mean nothing without another.
COMPANIONS = [
    *((name, "data") for name in (*TEMPLATES, "refit", "int8")),
    *((name, "output") for name in ("overwrite", "refit")),
    *((name, "coordinator") for name in ("process_count", "process_id")),
]
AFTER_TRAINING = ("gate.", "review.", "trials.")  # The settings that `evaluate` may change.

FLAGS = flags.FLAGS
flags.DEFINE_enum("mode", "train", list(MODES), "The job to do.")
flags.DEFINE_string(
    "config",
    "demo",
    f"A preset ({', '.join(presets.PRESETS)}) or a Python file with get_config(). "
    "Change one setting with --config.NAME=VALUE.",
)
flags.DEFINE_multi_string(
    "data",
    None,
    "A folder, a manifest or tfds:NAME. If repeated, later labels win. Training defaults to the "
    "bundled sample.",
)
flags.DEFINE_string("classes", None, "A file with a class on each line. They need no photos.")
flags.DEFINE_string("query", None, "The photo, folder or manifest to search by.")
flags.DEFINE_string("text", None, "The words to search by.")
flags.DEFINE_string("path_from", None, "A photo's path from a manifest's columns: images/{id}.jpg")
flags.DEFINE_string("label_from", None, "Its label from columns, features or folders: {type}")
flags.DEFINE_string(
    "product_from", None, "Its product, which stays in one split: {sku} or {folder}"
)
flags.DEFINE_string("workdir", None, "The run folder. Training defaults to runs/PRESET.")
flags.DEFINE_string("output", None, "The file or folder to write.")
flags.DEFINE_bool("overwrite", False, "Lets the job replace an existing output.")
flags.DEFINE_bool("refit", False, "Fit thresholds on --data, into the new run folder --output.")
flags.DEFINE_bool("int8", False, "A faster ONNX file, if it holds the validation error on --data.")
flags.DEFINE_list("plugins", [], "Python files or modules that register parts of your own.")
flags.DEFINE_string("reuse", None, "Another run folder, whose steps are taken over or go on.")
flags.DEFINE_integer(
    "top_k", 5, "Labels to give for each image, or hits for each query.", lower_bound=1
)
flags.DEFINE_string("cache_dir", str(cache.DEFAULT_FOLDER), "Where to keep what can be rebuilt.")
flags.DEFINE_float("cache_gb", cache.DEFAULT_GIGABYTES, "The cache's size limit.", lower_bound=0)
flags.DEFINE_float("checkpoint_seconds", 120, "Time between checkpoints.", lower_bound=0)
flags.DEFINE_bool("distributed", False, "Run on many hosts, found from Slurm or a TPU VM.")
flags.DEFINE_string("coordinator", None, "HOST:PORT of process 0, to name the hosts by hand.")
flags.DEFINE_integer("process_count", None, "With --coordinator: how many hosts.", lower_bound=1)
flags.DEFINE_integer("process_id", None, "With --coordinator: this host's number.", lower_bound=0)
flags.DEFINE_integer(
    "host_timeout",
    100,
    "Seconds until a silent host fails the job, or loses a bucket.",
    lower_bound=1,
)


def launch(arguments: list[str], overrides: dict[str, str]) -> None:
    """Importing JAX and a method takes seconds, so what can be checked without them is first."""
    check_flags(arguments, overrides)
    workdir, output, reuse = (
        buckets.path(text) if text else None for text in (FLAGS.workdir, FLAGS.output, FLAGS.reuse)
    )
    store = cache.Cache(buckets.local(FLAGS.cache_dir, "--cache_dir"), FLAGS.cache_gb)
    for plugin in FLAGS.plugins:
        import_plugin(plugin)
    loaded = presets.load(FLAGS.config) if FLAGS.mode == "train" else None
    if FLAGS.distributed or FLAGS.coordinator:
        connect(store.folder, loaded, overrides)
    if output:
        outputs.require_writable(output)
    if FLAGS.mode == "compare":
        from cascade3wd_core.compare import compare

        folders = [*map(buckets.path, arguments)]
        return compare(folders, lambda c: presets.method_of(c).schema, output, FLAGS.overwrite)

    workdir = workdir or Path("runs", Path(FLAGS.config).stem)
    run = Run(workdir, store, reuse, FLAGS.checkpoint_seconds, presets.complete, FLAGS.host_timeout)
    if loaded:
        config = presets.for_training(loaded, overrides, run)
    else:
        config = presets.for_trained(run, overrides)
    runtime.configure(store.folder, deterministic=config.deterministic)

    from cascade3wd_core import exporting, jobs
    from cascade3wd_core.data.listing import Templates
    from cascade3wd_core.searching import search
    from cascade3wd_core.source import Source

    method = presets.method_of(config)
    data, *more = FLAGS.data or [None]
    templates = Templates(*(FLAGS[name].value or "" for name in TEMPLATES))
    source = Source(data, templates, more, FLAGS.classes)
    if FLAGS.mode == "train":
        jobs.train(method, run, config, source.listing)
    elif not output or (FLAGS.mode == "evaluate" and not FLAGS.refit):
        jobs.evaluate(method, run, config, source, output, FLAGS.overwrite)
    elif FLAGS.mode == "evaluate":
        jobs.refit(method, run, config, source, output)
    elif FLAGS.mode == "predict":
        jobs.predict(method, run, source, output, FLAGS.top_k, FLAGS.overwrite)
    elif FLAGS.mode == "search":
        search(method, run, source, FLAGS.query, FLAGS.text, output, FLAGS.top_k, FLAGS.overwrite)
    elif wants_onnx():
        exporting.to_onnx(method, run, source, output, FLAGS.int8, FLAGS.overwrite)
    else:
        exporting.to_folder(method, run, output, FLAGS.overwrite)
    hosts.wait_for_all()  # At its exit, JAX gives the leader only --host_timeout to catch up.


def wants_onnx() -> bool:
    return FLAGS.output.lower().endswith(".onnx")


def connect(cache_dir: Path, loaded: ConfigDict | None, overrides: dict[str, str]) -> None:
    """Telling the hosts what a run folder holds starts XLA, so its flags cannot come from there."""
    chosen = {name: value for name, value in overrides.items() if name == "deterministic"}
    config = loaded and presets.method_of(loaded).schema.override(loaded, chosen)
    runtime.configure(cache_dir, deterministic=not config or config.deterministic)
    hosts.connect(FLAGS.coordinator, FLAGS.process_count, FLAGS.process_id, FLAGS.host_timeout)


def import_plugin(name: str) -> None:
    """Runs code that the user names here. A run folder's own word never makes us run any."""
    if name.endswith(".py"):
        with presets.known_as_configs():  # It may be the config file that trained the run.
            presets.run_file(Path(name).expanduser())
        return
    try:
        importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UserError(
            f"--plugins={name}: {error}. Give the path of its .py file, or set PYTHONPATH."
        ) from None


def check_flags(arguments: list[str], overrides: dict[str, str]) -> None:
    """Refuses what the mode needs and lacks, and what it would ignore."""
    mode = f"--mode={FLAGS.mode}"
    needed, optional = MODES[FLAGS.mode]
    for name in dict.fromkeys(name for lists in MODES.values() for name in sum(lists, ())):
        value = FLAGS[name].value
        empty = value in (None, "") or (isinstance(value, list) and "" in value)
        if (name in needed or FLAGS[name].present) and empty:
            raise UserError(f"{mode} needs a value for --{name}.")
        if FLAGS[name].present and name not in needed + optional:
            raise UserError(f"{mode} does not take --{name}. Leave it out, or see --help.")
    for name, companion in COMPANIONS:
        if FLAGS[name].value != FLAGS[name].default and not FLAGS[companion].value:
            raise UserError(f"--{name} has no effect without --{companion}. Give both, or neither.")
    if FLAGS.mode == "search" and bool(FLAGS.query) == bool((FLAGS.text or "").strip()):
        raise UserError("--mode=search needs one of --query=PHOTOS and --text=WORDS.")
    if FLAGS.mode == "export" and FLAGS.data and not wants_onnx():
        raise UserError("An export to a folder does not take --data. Only an .onnx file does.")
    if FLAGS.refit and FLAGS.overwrite:
        raise UserError("--refit makes a run folder, and --overwrite never replaces one.")
    for place in filter(None, (*(FLAGS.data or ()), FLAGS.query, FLAGS.classes)):
        buckets.path(place)
    if arguments and FLAGS.mode != "compare":
        raise UserError(f"Did not expect '{arguments[0]}'. Flags look like --data={arguments[0]}.")
    for name in overrides:
        if FLAGS.mode != "train" and not (
            FLAGS.mode == "evaluate" and name.startswith(AFTER_TRAINING)
        ):
            raise UserError(
                f"{mode} reads --config.{name} from the run folder. Train a new run to change it."
            )


def parse_flags(argv: list[str]) -> tuple[list[str], dict[str, str]]:
    """Parses absl's flags, and returns the plain arguments and the `--config.NAME` overrides."""
    overrides, rest = {}, []
    words = iter(argv)
    for word in words:
        if word.startswith("--config."):
            name, equals, value = word.removeprefix("--config.").partition("=")
            overrides[name] = value if equals else next(words, "")
        else:
            rest.append(word)
    asked_for_help = {"-h", "-help", "--help"} & set(rest)
    try:
        arguments = FLAGS([word for word in rest if word not in asked_for_help])[1:]
    except flags.Error as error:
        raise UserError(f"{error}\nSee --help for the flags.") from None
    if asked_for_help:
        print(help_text(overrides))
        sys.exit()
    return arguments, overrides


def help_text(overrides: dict[str, str]) -> str:
    if not FLAGS["config"].present:
        return f"{__doc__}\n{FLAGS.module_help(sys.modules[__name__])}"
    config = presets.load(FLAGS.config)
    schema = presets.method_of(config).schema
    described = schema.describe(schema.override(config, schema.implied(overrides) | overrides))
    return "\n".join(
        f"--config.{name}={value}\n    {meaning}" + (f" [{allowed}]" if allowed else "")
        for name, value, meaning, allowed in described
    )


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Class names may exceed the locale.
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    runtime.tune_memory()
    with explained():
        launch(*parse_flags(sys.argv))
