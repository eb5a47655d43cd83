import pytest

from ray_reaper.sandbox.process import SandboxError


def test_service_account_has_only_the_rights_that_it_is_given(control_plane):
    kubectl = control_plane.kubectl
    kubectl("create", "namespace", "sandbox-rbac")
    kubectl("-n", "sandbox-rbac", "create", "serviceaccount", "reader")
    kubectl("-n", "sandbox-rbac", "create", "role", "reader", "--verb=list", "--resource=configmaps")
    binding = ["reader", "--role=reader", "--serviceaccount=sandbox-rbac:reader"]
    kubectl("-n", "sandbox-rbac", "create", "rolebinding", *binding)

    kubeconfig = control_plane.kubeconfig_for("sandbox-rbac", "reader")

    kubectl("--kubeconfig", kubeconfig, "get", "configmaps")
    with pytest.raises(SandboxError, match="Forbidden"):
        kubectl("--kubeconfig", kubeconfig, "get", "secrets")


def test_data_survives_a_restart_of_the_api_server(control_plane):
    control_plane.kubectl("create", "namespace", "sandbox-restart")

    control_plane.stop_apiserver()
    try:
        assert control_plane.kubectl("get", "namespaces", check=False).returncode != 0
    finally:
        control_plane.start_apiserver()

    control_plane.kubectl("get", "namespace", "sandbox-restart")


def test_get_gives_an_object_or_says_why_not(control_plane):
    assert control_plane.get("/api/v1/namespaces/default")["kind"] == "Namespace"
    with pytest.raises(SandboxError, match="404"):
        control_plane.get("/api/v1/namespaces/absent")


def test_helm_reaches_the_api_server(control_plane):
    assert control_plane.helm("list", "--namespace", "kube-public", "--output", "json").stdout.strip() == "[]"
