"""The code that writes the Grafana dashboards beside it: `python -m dashboards`."""

import warnings

# The SDK prefers a schema that only the newest Grafana reads.
warnings.filterwarnings("ignore", "Prefer using dashboardv2", DeprecationWarning)
