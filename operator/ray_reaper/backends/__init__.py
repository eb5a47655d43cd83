"""Where a policy's state is kept: in Kubernetes, in the store, or nowhere."""
