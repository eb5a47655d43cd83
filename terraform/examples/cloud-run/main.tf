# One project, with no Kubernetes. It is a dry run until the policy and allow_delete both say otherwise.

variable "project" {
  description = "The project whose Ray clusters are swept."
  type        = string
}

variable "image" {
  description = "The image that you pushed, with its tag."
  type        = string
}

module "ray_reaper" {
  source = "../.."

  project      = var.project
  allow_delete = false

  job = {
    image  = var.image
    policy = templatefile("${path.module}/policy.yaml", { project = var.project })
  }
}

output "store" {
  value = module.ray_reaper.store
}
