# `ray-reaper sweep` as a Cloud Run job, with its policy and its schedule.

locals {
  jobs = var.job == null ? 0 : 1

  # yamldecode takes one document, and refuses one that has only comments. What it cannot read becomes null.
  documents = [
    for text in split("\n---", try(trimprefix(var.job.policy, "\ufeff"), "")) :
    try(yamldecode(text), null) if can(regex("(?m)^\\s*[^\\s#-]", text))
  ]
  # `kubectl get -o yaml` writes a List.
  manifests = flatten([for document in local.documents : try(document.items, [document])])
  specs     = [for manifest in local.manifests : manifest.spec if try(manifest.kind == "RayReapPolicy" && manifest.spec != null, false)]

  schedule_of = merge(
    { for minutes in [1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30] : "${minutes}m" => "*/${minutes} * * * *" },
    { for hours in [1, 2, 3, 4, 6, 8, 12] : "${hours}h" => "0 */${hours} * * *" },
    { "60m" = "0 */1 * * *", "24h" = "0 0 * * *", "1d" = "0 0 * * *" },
  )
  intervals = distinct([for spec in local.specs : try(tostring(spec.interval), "5m")])
  schedule  = try(coalesce(var.job.schedule), local.schedule_of[one(local.intervals)], null)
}

check "job_may_delete" {
  assert {
    condition     = var.allow_delete || !anytrue([for spec in local.specs : try(spec.dryRun == false, false)])
    error_message = "job.policy has dryRun: false, but every delete will be denied. Set allow_delete = true."
  }
}

resource "google_secret_manager_secret" "policy" {
  count = local.jobs

  project   = var.project
  secret_id = "${var.name}-policy"

  replication {
    user_managed {
      replicas {
        location = var.region
      }
    }
  }

  depends_on = [google_project_service.api]
}

resource "google_secret_manager_secret_version" "policy" {
  count = local.jobs

  secret      = google_secret_manager_secret.policy[0].id
  secret_data = var.job.policy

  lifecycle {
    create_before_destroy = true

    precondition {
      condition     = length(local.specs) > 0 && alltrue([for document in local.documents : document != null])
      error_message = "job.policy must be the text of a RayReapPolicy, as from file(\"policy.yaml\"). `ray-reaper validate policy.yaml` says what is wrong with one."
    }
  }
}

resource "google_secret_manager_secret_iam_member" "job" {
  for_each = merge(
    { for secret in google_secret_manager_secret.policy : "policy" => secret.secret_id },
    try({ webhook = coalesce(var.job.webhook_secret) }, {}),
  )

  project   = var.project
  secret_id = each.value
  role      = "roles/secretmanager.secretAccessor"
  member    = google_service_account.reaper.member
}

resource "google_cloud_run_v2_job" "sweep" {
  count = local.jobs

  project             = var.project
  name                = var.name
  location            = var.region
  deletion_protection = false # its state is in the store

  template {
    template {
      service_account = google_service_account.reaper.email
      timeout         = "1800s"
      max_retries     = 0 # the next run is the retry

      containers {
        image = var.job.image
        args  = ["sweep", "--policy=/policy/policy.yaml", "--store=${local.store}", "--log-format=json", "--log-level=info"]

        resources {
          limits = { cpu = "1", memory = var.job.memory }
        }
        volume_mounts {
          name       = "policy"
          mount_path = "/policy"
        }
        dynamic "env" {
          for_each = compact([var.job.webhook_secret])
          content {
            name = "RAY_REAPER_WEBHOOK"
            value_source {
              secret_key_ref {
                secret  = env.value
                version = "latest"
              }
            }
          }
        }
      }

      volumes {
        name = "policy"
        secret {
          secret = google_secret_manager_secret.policy[0].secret_id
          items {
            path    = "policy.yaml"
            version = google_secret_manager_secret_version.policy[0].version
          }
        }
      }
    }
  }

  lifecycle {
    precondition {
      condition     = var.job.webhook_secret != null || !anytrue([for spec in local.specs : can(spec.notify)])
      error_message = "job.policy has notify: put the webhook's URL in Secret Manager, and name that secret in job.webhook_secret."
    }
  }

  # Cloud Run refuses a job whose account cannot read its secrets.
  depends_on = [google_secret_manager_secret_iam_member.job]
}

resource "google_cloud_run_v2_job_iam_member" "scheduler" {
  count = local.jobs

  project  = var.project
  location = var.region
  name     = google_cloud_run_v2_job.sweep[0].name
  role     = "roles/run.invoker"
  member   = google_service_account.reaper.member
}

resource "google_cloud_scheduler_job" "sweep" {
  count = local.jobs

  project   = var.project
  region    = var.region
  name      = var.name
  schedule  = local.schedule
  time_zone = "Etc/UTC"

  http_target {
    http_method = "POST"
    uri         = "https://run.googleapis.com/v2/projects/${var.project}/locations/${var.region}/jobs/${google_cloud_run_v2_job.sweep[0].name}:run"

    oauth_token {
      service_account_email = google_service_account.reaper.email
    }
  }

  lifecycle {
    precondition {
      condition     = local.schedule != null
      error_message = "No schedule follows from the interval in job.policy (${join(", ", local.intervals)}). Give every policy one that divides an hour or a day, such as 5m or 2h, or set job.schedule."
    }
  }

  # So that the first run has its rights.
  depends_on = [
    google_cloud_run_v2_job_iam_member.scheduler,
    google_storage_bucket_iam_member.read,
    google_storage_bucket_iam_member.write,
    google_project_iam_member.reaper,
    google_folder_iam_member.reaper,
    google_organization_iam_member.reaper,
    google_project_iam_member.queries,
    google_bigquery_dataset_iam_member.registry,
  ]
}
