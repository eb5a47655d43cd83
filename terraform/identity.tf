# The APIs, the service account, and how a pod signs in as it.

locals {
  gke_project = try(coalesce(var.workload_identity.project), var.project)

  apis = setunion(
    [for api in ["aiplatform", "cloudresourcemanager", "iam", "storage"] : "${var.project}/${api}"],
    [for each in local.registries : "${each.project}/bigquery"],
    var.workload_identity == null ? [] : ["${local.gke_project}/iamcredentials"],
    var.job == null ? [] : [for api in ["cloudscheduler", "run", "secretmanager"] : "${var.project}/${api}"],
  )
}

resource "google_project_service" "api" {
  for_each = var.enable_apis ? local.apis : []

  project            = dirname(each.key)
  service            = "${basename(each.key)}.googleapis.com"
  disable_on_destroy = false
}

resource "google_service_account" "reaper" {
  project      = var.project
  account_id   = var.name
  display_name = "ray-reaper"
  description  = "Finds and deletes orphaned and unused Ray clusters on Vertex AI."

  depends_on = [google_project_service.api]
}

resource "google_service_account_iam_member" "pod" {
  count = var.workload_identity == null ? 0 : 1

  service_account_id = google_service_account.reaper.name
  role               = "roles/iam.workloadIdentityUser"
  member             = "serviceAccount:${local.gke_project}.svc.id.goog[${var.workload_identity.namespace}/${var.workload_identity.service_account}]"
}
