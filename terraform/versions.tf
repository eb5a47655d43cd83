terraform {
  # Validations refer to other variables, which Terraform and OpenTofu both allow from 1.9.
  required_version = ">= 1.9"

  required_providers {
    google = {
      source  = "hashicorp/google"
      version = "~> 7.0"
    }
  }
}
