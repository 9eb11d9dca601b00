enabled: true
# null is MLFLOW_TRACKING_URI if that is set, and else mlflow.db in output_dir.
uri: null
experiment: connfit
# A name under which to put the fitted model in MLflow's registry.
register: null
# Log every metric, and not only those by which runs are usually compared.
all_metrics: false
