# Required: the image that you built from deploy/Dockerfile, with its tag or digest.
image: ""
# Names of Secrets.
imagePullSecrets: []

# Required: exactly one of these.
store:
  # An S3 bucket.
  bucket: ""
  # An existing PersistentVolumeClaim, which every worker must be able to mount at once.
  claim: ""

# Variables of docs/configuration.md, such as NATS_URL. Passwords and keys are refused here.
env: {}
# Existing Secrets whose keys become variables, such as NATS_PASSWORD.
envSecrets: []
# Existing Secrets whose keys become files in /secrets/NAME/, such as the one for NATS_CREDS.
fileSecrets: []
# An existing ServiceAccount, for a cloud's workload identity.
serviceAccountName: ""

# Not used while keda.enabled is true.
replicas: 2
# How many workers a drain of nodes may take at once.
maxUnavailable: 1

resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 512Mi}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}

# Resources of the Prometheus Operator.
prometheus:
  podMonitor: false
  # The alerts cover every release that a Prometheus scrapes, so turn them on in one.
  rules: false
  # The labels by which your Prometheus selects both.
  labels: {}

# Scaling by the backlog's age.
keda:
  enabled: false
  # Required: the URL of a Prometheus that scrapes the workers.
  prometheusURL: ""
  # The workers' job label. The default is the PodMonitor's.
  job: ""
  backlogSeconds: 30
  # Only workers report the backlog, so never 0.
  minReplicas: 2
  # At most SINK_SHARDS. An outage of the store also ages the backlog, so choose what the
  # store can bear when it returns.
  maxReplicas: 16
