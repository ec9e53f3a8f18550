"""Write the files of docs/how-to/command.md: python examples/patient_files.py FOLDER

The table is scikit-learn's copy of the diabetes data of Efron, Hastie, Johnstone and Tibshirani
(2004).
"""

import sys
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_diabetes


def diabetes() -> pd.DataFrame:
    """The table of docs/tutorial.md."""
    table = load_diabetes(as_frame=True, scaled=False).frame
    names = {"s3": "hdl", "s5": "triglycerides", "s6": "glucose", "target": "progression"}
    return table.rename(columns=names)[["sex", "age", "bmi", "bp", *names.values()]]


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    folder.mkdir(parents=True, exist_ok=True)
    patients = diabetes()
    patients.to_csv(folder / "patients.csv", index=False)
    patients[:300].to_csv(folder / "old.csv", index=False)
    # From mg/dL to mmol/L.
    patients[300:].assign(glucose=patients.glucose / 18).to_csv(folder / "new.csv", index=False)
