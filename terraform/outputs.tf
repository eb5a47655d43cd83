output "service_account" {
  description = "The email address of the reaper's Google identity."
  value       = google_service_account.reaper.email
}

output "store" {
  description = "The store's URL, which launchers and commands take as RAY_REAPER_STORE."
  value       = local.store
}

output "helm_values" {
  description = "The chart's values, as YAML. Install it in the namespace that workload_identity names."
  value = yamlencode(merge(
    { store = local.store },
    var.workload_identity == null ? {} : {
      google         = { serviceAccount = google_service_account.reaper.email }
      serviceAccount = { name = var.workload_identity.service_account }
    },
  ))
}

output "job" {
  description = "The Cloud Run job's name, or null if there is none."
  value       = one(google_cloud_run_v2_job.sweep[*].name)
}
