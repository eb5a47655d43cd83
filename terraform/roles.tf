# What the service account may do to clusters, projects and registries.

locals {
  # Both roles always exist, because the id of a deleted role cannot be used again for weeks.
  roles = {
    Reader  = ["aiplatform.persistentResources.get", "aiplatform.persistentResources.list"]
    Deleter = ["aiplatform.persistentResources.delete"]
  }
  granted_roles = var.allow_delete ? ["Reader", "Deleter"] : ["Reader"]
  role_prefix   = join("", [for index, word in split("-", var.name) : index == 0 ? word : title(word)])

  projects           = try(var.scope.projects, toset([var.project]))
  folders            = toset([for folder in try(var.scope.folders, []) : trimprefix(folder, "folders/")])
  organizations      = try([trimprefix(var.scope.organization, "organizations/")], [])
  roles_organization = try(trimprefix(var.roles_organization, "organizations/"), local.organizations[0], null)

  # A role's `name` is not known until it is made. Spelt out, it shows in the plan and can key a grant.
  shared_roles = setunion(
    [
      for role, made in google_organization_iam_custom_role.role :
      "organizations/${made.org_id}/roles/${made.role_id}" if contains(local.granted_roles, role)
    ],
    # A policy with a scope asks Resource Manager for its projects, their labels and their folders.
    var.scope == null ? [] : ["roles/browser"],
    var.extra_roles,
  )
  project_grants = concat(tolist(setproduct(local.projects, local.shared_roles)), [
    for key, made in google_project_iam_custom_role.role :
    [made.project, "projects/${made.project}/roles/${made.role_id}"] if contains(local.granted_roles, split(" ", key)[1])
  ])

  registries = distinct([
    for each in var.registries : { project = coalesce(each.project, var.project), dataset = each.dataset }
  ])
}

resource "google_organization_iam_custom_role" "role" {
  for_each = { for role, permissions in local.roles : role => permissions if local.roles_organization != null }

  org_id      = local.roles_organization
  role_id     = "${local.role_prefix}${each.key}"
  title       = "${var.name} ${lower(each.key)}"
  permissions = each.value

  depends_on = [google_project_service.api]
}

resource "google_project_iam_custom_role" "role" {
  for_each = {
    for pair in setproduct(local.projects, keys(local.roles)) :
    join(" ", pair) => { project = pair[0], role = pair[1] } if local.roles_organization == null
  }

  project     = each.value.project
  role_id     = "${local.role_prefix}${each.value.role}"
  title       = "${var.name} ${lower(each.value.role)}"
  permissions = local.roles[each.value.role]

  depends_on = [google_project_service.api]
}

resource "google_project_iam_member" "reaper" {
  for_each = { for pair in local.project_grants : join(" ", pair) => pair }

  project = each.value[0]
  role    = each.value[1]
  member  = google_service_account.reaper.member
}

resource "google_folder_iam_member" "reaper" {
  for_each = { for pair in setproduct(local.folders, local.shared_roles) : join(" ", pair) => pair }

  folder = "folders/${each.value[0]}"
  role   = each.value[1]
  member = google_service_account.reaper.member
}

resource "google_organization_iam_member" "reaper" {
  for_each = { for pair in setproduct(local.organizations, local.shared_roles) : join(" ", pair) => pair }

  org_id = each.value[0]
  role   = each.value[1]
  member = google_service_account.reaper.member
}

# A registry's queries run in its own project.
resource "google_project_iam_member" "queries" {
  for_each = toset([for each in local.registries : each.project])

  project = each.key
  role    = "roles/bigquery.jobUser"
  member  = google_service_account.reaper.member
}

resource "google_bigquery_dataset_iam_member" "registry" {
  for_each = { for each in local.registries : "${each.project}.${each.dataset}" => each }

  project    = each.value.project
  dataset_id = each.value.dataset
  role       = "roles/bigquery.dataViewer"
  member     = google_service_account.reaper.member
}
