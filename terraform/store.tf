# The store: what `ray-reaper init-store` makes, with the grants that it prints.

locals {
  bucket = coalesce(var.bucket, "${replace(var.project, "/[.:]/", "-")}-${var.name}")
  store  = "gs://${google_storage_bucket_object.marker.bucket}"

  owners_folders = ["leases/", "keeps/"]
  owners         = { for member in var.owners : member => member }
  reapers        = merge({ for member in var.deleters : member => member }, { reaper = google_service_account.reaper.member })
  writers = merge(
    { for key, member in local.owners : "owner ${key}" => { member = member, title = "ray-reaper-owners", folders = local.owners_folders } },
    { for key, member in local.reapers : key => { member = member, title = "ray-reaper", folders = ["history/", "state/"] } },
  )
}

resource "google_storage_bucket" "store" {
  project  = var.project
  name     = local.bucket
  location = upper(var.region)

  # The conditions on the grants need uniform access.
  uniform_bucket_level_access = true
  public_access_prevention    = "enforced"

  # Leases and state are overwritten all day. Each copy that was retained would be billed,
  # and a change of class would look like a renewal.
  storage_class = "STANDARD"
  soft_delete_policy {
    retention_duration_seconds = 0
  }

  # A keep lasts 30 days at most.
  lifecycle_rule {
    action {
      type = "Delete"
    }
    condition {
      age            = 45
      matches_prefix = local.owners_folders
    }
  }

  depends_on = [google_project_service.api]
}

resource "google_storage_bucket_object" "marker" {
  bucket       = google_storage_bucket.store.name
  name         = "store.json"
  content      = jsonencode({ version = 1 })
  content_type = "application/json"
}

resource "google_storage_bucket_iam_member" "read" {
  for_each = merge(local.owners, local.reapers)

  bucket = google_storage_bucket.store.name
  role   = "roles/storage.objectViewer"
  member = each.value
}

resource "google_storage_bucket_iam_member" "write" {
  for_each = local.writers

  bucket = google_storage_bucket.store.name
  role   = "roles/storage.objectUser"
  member = each.value.member

  condition {
    title = each.value.title
    expression = join(" || ", [
      for folder in each.value.folders : "resource.name.startsWith(\"projects/_/buckets/${local.bucket}/objects/${folder}\")"
    ])
  }
}
