"""The names of the files in a work directory."""

CONFIG_FILE = "config.json"
MANIFEST_FILE = "videos.json"
LOG_FILE = "log.jsonl"
SPANS_FILE = "spans.npy"
PSEUDO_LABELS_FILE = "pseudo_labels.json"
PREDICTIONS_FILE = "predictions.json"
VALIDATION_FILE = "validation.json"
VALIDATION_PREDICTIONS_FILE = "validation_predictions.json"
TRUTH_FILE = "truth.json"
METRICS_FILE = "metrics.json"
MODEL_METADATA_FILE = "model/model.json"
MODEL_WEIGHTS_FILE = "model/weights.npz"
REPORT_FILE = "report.html"
LOCK_FILE = ".lock"

MODEL_DIRECTORY = "model"
CHECKPOINT_DIRECTORY = "checkpoints"
FEATURE_CACHE_DIRECTORY = "features"
DEMO_DATA_DIRECTORY = "data"

RESULT_FILES = (
    MODEL_METADATA_FILE,
    MODEL_WEIGHTS_FILE,
    PSEUDO_LABELS_FILE,
    PREDICTIONS_FILE,
    VALIDATION_FILE,
    VALIDATION_PREDICTIONS_FILE,
    TRUTH_FILE,
    METRICS_FILE,
)
"""The files that `train` writes after the last step."""

RUN_FILES = (CONFIG_FILE, MANIFEST_FILE, LOG_FILE, SPANS_FILE, *RESULT_FILES)
RUN_DIRECTORIES = (CHECKPOINT_DIRECTORY, FEATURE_CACHE_DIRECTORY, DEMO_DATA_DIRECTORY)
