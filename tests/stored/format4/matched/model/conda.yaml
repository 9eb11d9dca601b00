channels:
- conda-forge
dependencies:
- python=3.11.7
- pip
- pip:
  - scikit-learn==1.9.1
  - skops==0.16.0
  - mlflow==3.18.2
name: mlflow-env
