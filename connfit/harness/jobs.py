from connfit.storage.jobs import Job as Job
