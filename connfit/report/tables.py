from connfit.storage.tables import write_csv as write_csv
