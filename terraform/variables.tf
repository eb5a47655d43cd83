variable "project" {
  description = "The project that holds the service account, the bucket and the job."
  type        = string
  nullable    = false

  validation {
    condition     = can(regex(local.project_id, var.project))
    error_message = "project must be a project's id, such as acme-ml, and not its name or number."
  }
}

variable "region" {
  description = "Where the bucket and the job are. It does not limit the regions that are swept."
  type        = string
  default     = "us-central1"
  nullable    = false

  validation {
    condition     = can(regex("^[a-z]+-[a-z]+[0-9]+$", var.region))
    error_message = "region must be one region, such as us-central1, and not a zone."
  }
}

variable "name" {
  description = "Names the service account, the roles and the job. Give each installation its own."
  type        = string
  default     = "ray-reaper"
  nullable    = false

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{4,28}[a-z0-9]$", var.name))
    error_message = "name must be 6 to 30 of a-z, 0-9 and -, start with a letter and not end with -, such as ray-reaper."
  }
}

variable "scope" {
  description = "Where the roles are granted, as a policy's scope names it. Default: in the project alone."
  type = object({
    projects     = optional(set(string), [])
    folders      = optional(set(string), [])
    organization = optional(string)
  })
  default = null

  validation {
    condition     = try(length(var.scope.projects) + length(var.scope.folders) > 0 || var.scope.organization != null, true)
    error_message = "scope names nothing: set its projects, folders or organization, or leave it out."
  }
  validation {
    condition     = alltrue([for id in try(var.scope.projects, []) : can(regex(local.project_id, id))])
    error_message = "scope.projects must be project ids, such as acme-ml, and not names or numbers."
  }
  validation {
    condition     = alltrue([for number in try(var.scope.folders, []) : can(regex("^(folders/)?[0-9]+$", number))])
    error_message = "scope.folders must be numbers, such as 412398765. `gcloud resource-manager folders list` shows them."
  }
  validation {
    condition     = can(regex(local.organization_number, try(coalesce(var.scope.organization), "0")))
    error_message = "scope.organization must be a number, such as 88123. `gcloud organizations list` shows it."
  }
}

variable "roles_organization" {
  description = "The organisation that defines the two roles. Default: scope.organization, or else each project defines its own."
  type        = string
  default     = null

  validation {
    condition     = can(regex(local.organization_number, coalesce(var.roles_organization, "0")))
    error_message = "roles_organization must be a number, such as 88123. `gcloud organizations list` shows it."
  }
  validation {
    condition     = var.roles_organization != null || try(length(var.scope.folders) == 0 || var.scope.organization != null, true)
    error_message = "A folder cannot define a role: set roles_organization to the number of the organisation that holds scope.folders."
  }
}

variable "allow_delete" {
  description = "Grant the right to delete clusters. Leave it off until the dry run's plan is right."
  type        = bool
  default     = false
  nullable    = false
}

variable "extra_roles" {
  description = "More roles to grant wherever the reader's is, such as roles/aiplatform.user if Ray's dashboards answer 403."
  type        = set(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for role in var.extra_roles : can(regex("^((projects|organizations)/[^/]+/)?roles/[\\w.]+$", role))])
    error_message = "extra_roles must be roles' full names, such as roles/aiplatform.user, and not permissions."
  }
}

variable "registries" {
  description = "The BigQuery datasets that policies name in `registry`. Their project defaults to this module's."
  type        = list(object({ dataset = string, project = optional(string) }))
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for each in var.registries : can(regex("^\\w+$", each.dataset))])
    error_message = "A registry's dataset must be letters, digits and _, such as scale_forecasting. Give its project as `project`."
  }
  validation {
    condition     = alltrue([for each in var.registries : each.project == null || can(regex(local.project_id, each.project))])
    error_message = "A registry's project must be a project's id, such as acme-ml."
  }
}

variable "bucket" {
  description = "The name of the bucket that is made for the store. Default: PROJECT-NAME."
  type        = string
  default     = null

  validation {
    condition     = can(regex("^[a-z0-9][a-z0-9_-]{1,61}[a-z0-9]$", coalesce(var.bucket, "unset")))
    error_message = "bucket must be 3 to 63 of a-z, 0-9, - and _, such as acme-ray-reaper, with no gs:// and no prefix."
  }
}

variable "owners" {
  description = "Those who create clusters. They may read the store, and write leases and keeps."
  type        = set(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for member in var.owners : can(regex(local.member, member))])
    error_message = "Each of owners must start with its kind, such as group:ml@example.com, user: or serviceAccount:."
  }
}

variable "deleters" {
  description = "Those who delete clusters with a command or the library. They get the reaper's rights in the store, and no others."
  type        = set(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for member in var.deleters : can(regex(local.member, member))])
    error_message = "Each of deleters must start with its kind, such as group:platform@example.com, user: or serviceAccount:."
  }
}

variable "workload_identity" {
  description = "Lets the chart's pod act as the service account; {} suits the chart's defaults. `project` is the GKE cluster's."
  type = object({
    project         = optional(string)
    namespace       = optional(string, "ray-reaper")
    service_account = optional(string, "ray-reaper")
  })
  default = null

  validation {
    condition     = can(regex(local.project_id, try(coalesce(var.workload_identity.project), "not-set")))
    error_message = "workload_identity.project must be the id of the GKE cluster's project, such as acme-platform."
  }
  validation {
    condition = alltrue([
      for name in try([var.workload_identity.namespace, var.workload_identity.service_account], []) :
      can(regex("^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$", name))
    ])
    error_message = "workload_identity.namespace and service_account must be names in Kubernetes, such as ray-reaper."
  }
}

variable "job" {
  description = "A Cloud Run job that runs `ray-reaper sweep`, for a team with no Kubernetes."
  type = object({
    image          = string
    policy         = string           # the text of one or more RayReapPolicy manifests
    schedule       = optional(string) # cron, in UTC. Default: the policies' interval
    webhook_secret = optional(string) # a secret in the project's Secret Manager, with the URL for notices
    memory         = optional(string, "1Gi")
  })
  default = null

  validation {
    condition     = can(regex("^[^\\s:]+/[^\\s:]+:[\\w.@:-]+$", try(var.job.image, "not/set:0")))
    error_message = "job.image must be a pushed image with its tag or digest, such as REPOSITORY/ray-reaper:0.3.0."
  }
  validation {
    condition     = can(regex("^\\S+( +\\S+){4}$", try(coalesce(var.job.schedule), "* * * * *")))
    error_message = "job.schedule must be the five fields of a cron line, such as */5 * * * *."
  }
  validation {
    condition     = can(regex("^[\\w-]+$", try(coalesce(var.job.webhook_secret), "unset")))
    error_message = "job.webhook_secret must be the name of a secret in Secret Manager, such as slack-webhook, and not the URL itself."
  }
  validation {
    condition     = can(regex("^[1-9][0-9]*[MG]i$", try(var.job.memory, "1Gi")))
    error_message = "job.memory must be in Mi or Gi, such as 1Gi."
  }
}

variable "enable_apis" {
  description = "Enable the APIs that are needed. A destroy never disables them."
  type        = bool
  default     = true
  nullable    = false
}

locals {
  project_id          = "^([a-z0-9.-]+:)?[a-z][a-z0-9-]{4,28}[a-z0-9]$"
  organization_number = "^(organizations/)?[0-9]+$"
  member              = "^(user|group|serviceAccount|domain|principal|principalSet):\\S+$"
}
