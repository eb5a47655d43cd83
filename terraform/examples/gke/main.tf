# Every project in a folder, swept by the chart on GKE.

module "ray_reaper" {
  source = "../.."

  project            = "acme-platform"
  scope              = { folders = ["412398765"] }
  roles_organization = "88123"
  owners             = ["group:ml@example.com"]
  workload_identity  = {}
}

output "helm_values" {
  value = module.ray_reaper.helm_values
}
