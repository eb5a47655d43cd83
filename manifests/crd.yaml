# Written by `make generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rayreappolicies.rayreaper.dev
spec:
  group: rayreaper.dev
  scope: Namespaced
  names:
    kind: RayReapPolicy
    plural: rayreappolicies
    shortNames:
    - rrp
    listKind: RayReapPolicyList
    singular: rayreappolicy
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Mode
      type: string
      jsonPath: .status.mode
    - name: Clusters
      type: integer
      jsonPath: .status.summary.clusters
    - name: Reapable
      type: integer
      jsonPath: .status.summary.reapable
    - name: Kept
      type: integer
      jsonPath: .status.summary.kept
    - name: Reaped
      type: integer
      jsonPath: .status.summary.reapedTotal
    - name: Waste/h
      type: string
      jsonPath: .status.summary.wastedPerHour
    - name: Unused/h
      type: string
      jsonPath: .status.summary.unusedPerHour
    - name: Next
      type: integer
      jsonPath: .status.summary.nextReapCount
    - name: Next-At
      type: string
      jsonPath: .status.summary.nextReapAt
    - name: Last-Sweep
      type: date
      jsonPath: .status.lastSweepTime
    - name: Plan
      type: string
      jsonPath: .status.summary.plan
    - name: Would-Reap
      type: integer
      jsonPath: .status.trial.wouldHaveReaped
      priority: 1
    - name: Used-Again
      type: integer
      jsonPath: .status.trial.usedAgain
      priority: 1
    - name: Unobserved
      type: integer
      jsonPath: .status.trial.unobserved
      priority: 1
    - name: Avoidable
      type: string
      jsonPath: .status.trial.avoidableDollars
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: Finds orphaned Ray clusters on Vertex AI and, once dryRun is off, deletes them.
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Which Ray clusters to watch, and when one of them is an orphan.
            allOf:
            - anyOf:
              - properties:
                  project:
                    enum:
                    - any value that is not blank, or no such field
              - not:
                  properties:
                    project:
                      not: {}
            - anyOf:
              - properties:
                  scope:
                    enum:
                    - any value that is not blank, or no such field
              - not:
                  properties:
                    scope:
                      not: {}
            - anyOf:
              - properties:
                  interval:
                    enum:
                    - any value that is not blank, or no such field
              - not:
                  properties:
                    interval:
                      not: {}
            - anyOf:
              - properties:
                  suspend:
                    enum:
                    - any value that is not blank, or no such field
              - not:
                  properties:
                    suspend:
                      not: {}
            - anyOf:
              - properties:
                  minAge:
                    enum:
                    - any value that is not blank, or no such field
              - not:
                  properties:
                    minAge:
                      not: {}
            - anyOf:
              - properties:
                  maxTTL:
                    enum:
                    - any value that is not blank, or no such field
              - not:
                  properties:
                    maxTTL:
                      not: {}
            - anyOf:
              - properties:
                  idleTTL:
                    enum:
                    - any value that is not blank, or no such field
              - not:
                  properties:
                    idleTTL:
                      not: {}
            - anyOf:
              - properties:
                  overrides:
                    enum:
                    - any value that is not blank, or no such field
              - not:
                  properties:
                    overrides:
                      not: {}
            - anyOf:
              - properties:
                  leases:
                    enum:
                    - any value that is not blank, or no such field
              - not:
                  properties:
                    leases:
                      not: {}
            - anyOf:
              - properties:
                  confirmations:
                    enum:
                    - any value that is not blank, or no such field
              - not:
                  properties:
                    confirmations:
                      not: {}
            - anyOf:
              - properties:
                  warnBefore:
                    enum:
                    - any value that is not blank, or no such field
              - not:
                  properties:
                    warnBefore:
                      not: {}
            - anyOf:
              - properties:
                  registry:
                    enum:
                    - any value that is not blank, or no such field
              - not:
                  properties:
                    registry:
                      not: {}
            - anyOf:
              - properties:
                  selector:
                    enum:
                    - any value that is not blank, or no such field
              - not:
                  properties:
                    selector:
                      not: {}
            - anyOf:
              - properties:
                  holds:
                    enum:
                    - any value that is not blank, or no such field
              - not:
                  properties:
                    holds:
                      not: {}
            - anyOf:
              - properties:
                  limits:
                    enum:
                    - any value that is not blank, or no such field
              - not:
                  properties:
                    limits:
                      not: {}
            - anyOf:
              - properties:
                  windows:
                    enum:
                    - any value that is not blank, or no such field
              - not:
                  properties:
                    windows:
                      not: {}
            - anyOf:
              - properties:
                  notify:
                    enum:
                    - any value that is not blank, or no such field
              - not:
                  properties:
                    notify:
                      not: {}
            required:
            - regions
            type: object
            x-kubernetes-preserve-unknown-fields: true
            x-kubernetes-validations:
            - message: 'without a registry, say which clusters are meant: set selector.matchLabels or matchAll'
              rule: has(self.registry) || has(self.selector) && (has(self.selector.matchLabels) || has(self.selector.matchAll)
                && self.selector.matchAll)
            - message: 'without a registry, nothing would ever be reaped: set idleTTL or maxAge, or leases: true'
              rule: has(self.registry) || has(self.idleTTL) || has(self.maxAge) || has(self.leases) && self.leases
                || has(self.overrides) && size(self.overrides) > 0
            - message: 'connectedIdleTTL needs idleTTL: set that too, such as idleTTL: 4h'
              rule: has(self.idleTTL) || !has(self.connectedIdleTTL) && (!has(self.overrides) || self.overrides.all(each,
                has(each.idleTTL) || !has(each.connectedIdleTTL)))
            - message: each override needs a name of its own, other than policy and label, such as big-gpus
              rule: '!has(self.overrides) || self.overrides.all(each, !(each.name in [''policy'', ''label'']) &&
                self.overrides.exists_one(other, other.name == each.name))'
            - message: 'say where to sweep: set project, such as project: acme-ml, or scope'
              rule: has(self.project) || has(self.scope)
            - message: 'project and scope exclude each other: move the project into scope.projects'
              rule: '!(has(self.project) && has(self.scope))'
            - message: 'registry belongs to one project, so it cannot be used with scope: give it a policy of its
                own'
              rule: '!(has(self.scope) && has(self.registry))'
            - message: 'quota belongs to one project, so it cannot be used with scope: give it a policy of its own'
              rule: '!(has(self.scope) && has(self.quota))'
            - message: 'all stands for every region: write regions: [all], or list the regions without it'
              rule: self.regions.all(region, region.trim().lowerAscii() == 'all') || self.regions.all(region, region.trim().lowerAscii()
                != 'all')
            - message: 'selector.namePrefix is blank, as an unset template variable leaves it: give it a value,
                or remove the field'
              rule: has(self.registry) || !has(self.selector) || !has(self.selector.namePrefix) || self.selector.namePrefix
                != ''
            - message: 'maxAge is less than minAge: m is minutes, so write 30d for a month, or lower minAge'
              rule: '!has(self.minAge) || type(self.minAge) == int || !self.minAge.trim().matches(''^(0|([0-9.]+(ns|us|ms|s|m|h))+)$'')
                || !has(self.maxAge) || type(self.maxAge) == int || !self.maxAge.trim().matches(''^(0|([0-9.]+(ns|us|ms|s|m|h))+)$'')
                || duration(self.maxAge.trim()) >= duration(self.minAge.trim())'
            - message: 'an override''s maxAge is less than minAge: m is minutes, so write 30d for a month, or lower
                minAge'
              rule: '!has(self.minAge) || type(self.minAge) == int || !self.minAge.trim().matches(''^(0|([0-9.]+(ns|us|ms|s|m|h))+)$'')
                || !has(self.overrides) || [duration(self.minAge.trim())].all(floor, self.overrides.all(each, !has(each.maxAge)
                || !each.maxAge.trim().matches(''^(0|([0-9.]+(ns|us|ms|s|m|h))+)$'') || duration(each.maxAge.trim())
                >= floor))'
            properties:
              project:
                description: The Google Cloud project's id or number. Set this or scope.
                maxLength: 132
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: 'not a Google Cloud project: write its id, such as acme-ml, or its number'
                  rule: 'type(self) == int ? self > 0 : self.trim().matches("^([1-9][0-9]*|([a-z0-9.-]+:)?[a-z]([a-z0-9-]*[a-z0-9])?)$")'
                nullable: true
              scope:
                description: Many projects, in place of project. It cannot be used with registry or quota.
                allOf:
                - anyOf:
                  - properties:
                      projects:
                        enum:
                        - any value that is not blank, or no such field
                  - not:
                      properties:
                        projects:
                          not: {}
                - anyOf:
                  - properties:
                      folders:
                        enum:
                        - any value that is not blank, or no such field
                  - not:
                      properties:
                        folders:
                          not: {}
                - anyOf:
                  - properties:
                      organization:
                        enum:
                        - any value that is not blank, or no such field
                  - not:
                      properties:
                        organization:
                          not: {}
                - anyOf:
                  - properties:
                      matchLabels:
                        enum:
                        - any value that is not blank, or no such field
                  - not:
                      properties:
                        matchLabels:
                          not: {}
                - anyOf:
                  - properties:
                      exclude:
                        enum:
                        - any value that is not blank, or no such field
                  - not:
                      properties:
                        exclude:
                          not: {}
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: 'must name something to sweep: set projects, folders or organization'
                  rule: has(self.projects) && size(self.projects) > 0 || has(self.folders) && size(self.folders)
                    > 0 || has(self.organization)
                nullable: true
                properties:
                  projects:
                    description: Up to 1,000 projects, by id or number.
                    default: []
                    items:
                      maxLength: 132
                      minimum: 1
                      pattern: ^[\s\xa0]*([1-9][0-9]*|([a-z0-9.-]+:)?[a-z]([a-z0-9-]*[a-z0-9])?)[\s\xa0]*$
                      x-kubernetes-int-or-string: true
                    maxItems: 1000
                    nullable: true
                    type: array
                  folders:
                    description: Folders by number, with everything beneath them.
                    default: []
                    items:
                      maxLength: 132
                      minimum: 1
                      pattern: ^[\s\xa0]*(folders/)?[1-9][0-9]{0,18}[\s\xa0]*$
                      x-kubernetes-int-or-string: true
                    maxItems: 100
                    nullable: true
                    type: array
                  organization:
                    description: An organization by number, with everything in it.
                    maxLength: 132
                    minimum: 1
                    pattern: ^[\s\xa0]*(organizations/)?[1-9][0-9]{0,18}[\s\xa0]*$
                    x-kubernetes-int-or-string: true
                    nullable: true
                  matchLabels:
                    description: Labels that a project must all carry, unless it is named in projects.
                    additionalProperties:
                      maxLength: 95
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: 'not label text: use lower-case letters, digits, _ and -'
                        rule: size(self.trim()) <= 63 && self.trim().matches("^[^\\x00-\\x2c./:-@A-Z\\x5b-\\x5e`{-\\x7f]*$")
                          && (self == '' || self.trim() != '')
                    maxProperties: 64
                    minProperties: 1
                    type: object
                    x-kubernetes-validations:
                    - message: 'a label is blank: give it a value, or remove it'
                      rule: self.all(key, type(self[key]) == string)
                    nullable: true
                  exclude:
                    description: 'What is never swept: projects by id or by a glob on ids, and folders/N with everything
                      beneath it. A bare number is the project or the folder that has it.'
                    default: []
                    items:
                      maxLength: 132
                      minimum: 1
                      pattern: ^[\s\xa0]*((folders/)?[1-9][0-9]*|([A-Za-z0-9*?.-]+:)?([A-Za-z]|[*?]|\x5b!?[A-Za-z0-9-]+\x5d)(-*([A-Za-z0-9]|[*?]|\x5b!?[A-Za-z0-9-]+\x5d))*)[\s\xa0]*$
                      x-kubernetes-int-or-string: true
                    maxItems: 1000
                    nullable: true
                    type: array
              regions:
                description: The regions to sweep, such as us-central1, or [all].
                items:
                  maxLength: 72
                  type: string
                  x-kubernetes-validations:
                  - messageExpression: '''this is a zone: write its region, '' + self.find(''[A-Za-z]+-[A-Za-z]+[0-9]+'')'
                    rule: '!self.trim().matches("^([A-Za-z]+-[A-Za-z]+[0-9]+)-[A-Za-z]$")'
                  - message: 'not a region: write one such as us-central1'
                    rule: self.trim().lowerAscii() == 'all' || self.trim().matches("^[A-Za-z]+-[A-Za-z]+[0-9]+(-[A-Za-z])?$")
                maxItems: 64
                minItems: 1
                type: array
              dryRun:
                description: Plan and report, but delete nothing.
                default: true
                type: boolean
              interval:
                description: The time between the starts of two sweeps, at least 1s; 0 turns the policy off.
                default: 5m
                maxLength: 64
                nullable: true
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: 'not a duration: write a number with its unit, such as 90s, 30m, 1h30m or 2d'
                  rule: 'type(self) == int ? self == 0 : self.trim().matches("^(0|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h|d|w))+)$")'
                - message: must be at least 1s, or 0 to turn the policy off
                  rule: type(self) == int || !self.trim().matches("^(0|([0-9.]+(ns|us|ms|s|m|h))+)$") || !self.trim().matches("[1-9]")
                    || duration(self.trim()) >= duration('1s')
              suspend:
                description: Make no sweep at all. The holds still protect.
                default: false
                nullable: true
                type: boolean
              minAge:
                description: A younger cluster is reaped only on proof that its launcher is done.
                default: 30m
                maxLength: 64
                nullable: true
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: 'not a duration: write a number with its unit, such as 90s, 30m, 1h30m or 2d'
                  rule: 'type(self) == int ? self == 0 : self.trim().matches("^(0|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h|d|w))+)$")'
              maxTTL:
                description: 'How long a cluster may stay after its run or lease ends. It never touches a live run,
                  and needs a registry or leases. Default: reap at once.'
                maxLength: 64
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: 'not a duration: write a number with its unit, such as 90s, 30m, 1h30m or 2d'
                  rule: 'type(self) == int ? self == 0 : self.trim().matches("^(0|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h|d|w))+)$")'
                - message: must be more than zero, such as 30m; leave the field out for its default
                  rule: 'type(self) == int ? self != 0 : self.trim().matches("[1-9]")'
                nullable: true
              idleTTL:
                description: Reap after this long with no work on Ray, even if its run is still live; or never.
                maxLength: 64
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: 'not a duration: write a number with its unit, such as 90s, 30m, 1h30m or 2d, or never'
                  rule: 'type(self) == int ? self == 0 : self.trim().matches("^never$|^(0|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h|d|w))+)$")'
                - message: must be more than zero, such as 30m, or never
                  rule: 'type(self) == int ? self != 0 : self.trim().matches("[1-9]|never")'
                nullable: true
              connectedIdleTTL:
                description: 'Reap after this long with a notebook connected that runs nothing on Ray. It needs
                  idleTTL, and the longer of the two applies. Default: never.'
                maxLength: 64
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: 'not a duration: write a number with its unit, such as 90s, 30m, 1h30m or 2d, or never'
                  rule: 'type(self) == int ? self == 0 : self.trim().matches("^never$|^(0|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h|d|w))+)$")'
                - message: must be more than zero, such as 30m, or never
                  rule: 'type(self) == int ? self != 0 : self.trim().matches("[1-9]|never")'
              maxAge:
                description: Reap at this age, even if the cluster is busy. At least minAge, or never.
                maxLength: 64
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: 'not a duration: write a number with its unit, such as 90s, 30m, 1h30m or 2d, or never'
                  rule: 'type(self) == int ? self == 0 : self.trim().matches("^never$|^(0|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h|d|w))+)$")'
                - message: must be more than zero, such as 30m, or never
                  rule: 'type(self) == int ? self != 0 : self.trim().matches("[1-9]|never")'
              overrides:
                description: Other lifetimes for some clusters. The first that matches wins, and what it leaves
                  out is the policy's.
                items:
                  allOf:
                  - anyOf:
                    - properties:
                        idleTTL:
                          enum:
                          - any value that is not blank, or no such field
                    - not:
                        properties:
                          idleTTL:
                            not: {}
                  - anyOf:
                    - properties:
                        connectedIdleTTL:
                          enum:
                          - any value that is not blank, or no such field
                    - not:
                        properties:
                          connectedIdleTTL:
                            not: {}
                  - anyOf:
                    - properties:
                        maxAge:
                          enum:
                          - any value that is not blank, or no such field
                    - not:
                        properties:
                          maxAge:
                            not: {}
                  - anyOf:
                    - properties:
                        warnBefore:
                          enum:
                          - any value that is not blank, or no such field
                    - not:
                        properties:
                          warnBefore:
                            not: {}
                  required:
                  - name
                  - match
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    name:
                      description: What plans and `why` call it.
                      maxLength: 95
                      type: string
                      x-kubernetes-validations:
                      - message: 'not a name: write one such as big-gpus'
                        rule: size(self.trim()) <= 63 && self.trim().matches("^[A-Za-z0-9][A-Za-z0-9._-]*$")
                    match:
                      description: Which clusters it is for. Every given field must match.
                      allOf:
                      - anyOf:
                        - properties:
                            labels:
                              enum:
                              - any value that is not blank, or no such field
                        - not:
                            properties:
                              labels:
                                not: {}
                      - anyOf:
                        - properties:
                            minHourlyCost:
                              enum:
                              - any value that is not blank, or no such field
                        - not:
                            properties:
                              minHourlyCost:
                                not: {}
                      - anyOf:
                        - properties:
                            accelerators:
                              enum:
                              - any value that is not blank, or no such field
                        - not:
                            properties:
                              accelerators:
                                not: {}
                      - anyOf:
                        - properties:
                            projects:
                              enum:
                              - any value that is not blank, or no such field
                        - not:
                            properties:
                              projects:
                                not: {}
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      x-kubernetes-validations:
                      - message: 'must say which clusters are meant, such as {labels: {team: vision}} or {minHourlyCost:
                          20}'
                        rule: has(self.labels) || has(self.minHourlyCost) || has(self.accelerators) || has(self.projects)
                      properties:
                        labels:
                          description: Labels that the cluster must all carry.
                          additionalProperties:
                            maxLength: 95
                            nullable: true
                            type: string
                            x-kubernetes-validations:
                            - message: 'not label text: use lower-case letters, digits, _ and -'
                              rule: size(self.trim()) <= 63 && self.trim().matches("^[^\\x00-\\x2c./:-@A-Z\\x5b-\\x5e`{-\\x7f]*$")
                                && (self == '' || self.trim() != '')
                          maxProperties: 64
                          minProperties: 1
                          type: object
                          x-kubernetes-validations:
                          - message: 'a label is blank: give it a value, or remove it'
                            rule: self.all(key, type(self[key]) == string)
                          nullable: true
                        minHourlyCost:
                          description: It costs at least this many US dollars an hour, with each pool at its minimum.
                          maximum: 1000000
                          minimum: 0
                          type: number
                          nullable: true
                        accelerators:
                          description: A pool has one of these, such as NVIDIA_H100*.
                          items:
                            maxLength: 95
                            type: string
                            x-kubernetes-validations:
                            - message: 'not an accelerator: write a type such as NVIDIA_TESLA_T4, or a glob such
                                as NVIDIA_H100* or *H100*'
                              rule: size(self.trim()) <= 63 && self.trim().matches("^([*?]|[A-Z]+[*?_])[A-Z0-9_*?]*$")
                          maxItems: 32
                          minItems: 1
                          type: array
                          nullable: true
                        projects:
                          description: 'It is in one of these: ids, globs on ids or numbers.'
                          items:
                            maxLength: 132
                            minimum: 1
                            pattern: ^[\s\xa0]*([1-9][0-9]*|([A-Za-z0-9*?.-]+:)?([A-Za-z]|[*?]|\x5b!?[A-Za-z0-9-]+\x5d)(-*([A-Za-z0-9]|[*?]|\x5b!?[A-Za-z0-9-]+\x5d))*)[\s\xa0]*$
                            x-kubernetes-int-or-string: true
                          maxItems: 100
                          minItems: 1
                          type: array
                          nullable: true
                    idleTTL:
                      description: In place of the policy's.
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - message: 'not a duration: write a number with its unit, such as 90s, 30m, 1h30m or 2d, or
                          never'
                        rule: self.trim().matches("^never$|^(0|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h|d|w))+)$")
                      - message: must be more than zero, such as 30m, or never
                        rule: self.trim().matches("[1-9]|never")
                      nullable: true
                    connectedIdleTTL:
                      description: In place of the policy's.
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - message: 'not a duration: write a number with its unit, such as 90s, 30m, 1h30m or 2d, or
                          never'
                        rule: self.trim().matches("^never$|^(0|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h|d|w))+)$")
                      - message: must be more than zero, such as 30m, or never
                        rule: self.trim().matches("[1-9]|never")
                      nullable: true
                    maxAge:
                      description: In place of the policy's.
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - message: 'not a duration: write a number with its unit, such as 90s, 30m, 1h30m or 2d, or
                          never'
                        rule: self.trim().matches("^never$|^(0|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h|d|w))+)$")
                      - message: must be more than zero, such as 30m, or never
                        rule: self.trim().matches("[1-9]|never")
                      nullable: true
                    warnBefore:
                      description: In place of the policy's.
                      maxLength: 64
                      maximum: 0
                      minimum: 0
                      pattern: ^[\s\xa0]*(0|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h|d|w))+)[\s\xa0]*$
                      x-kubernetes-int-or-string: true
                      nullable: true
                maxItems: 32
                type: array
                nullable: true
              leases:
                description: Reap a cluster whose lease was released or has lapsed. It needs a store.
                default: false
                nullable: true
                type: boolean
              confirmations:
                description: Sweeps in a row that must agree before an inferred verdict acts.
                default: 3
                maximum: 100
                minimum: 1
                nullable: true
                type: integer
              warnBefore:
                description: How long an inferred verdict must also have stood, so that an owner can react.
                default: '0'
                maxLength: 64
                nullable: true
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: 'not a duration: write a number with its unit, such as 90s, 30m, 1h30m or 2d'
                  rule: 'type(self) == int ? self == 0 : self.trim().matches("^(0|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h|d|w))+)$")'
              deleteTimeout:
                description: How long a delete may take before it is reported as still billing.
                default: 5m
                maxLength: 64
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: 'not a duration: write a number with its unit, such as 90s, 30m, 1h30m or 2d'
                  rule: 'type(self) == int ? self == 0 : self.trim().matches("^(0|(([0-9]+(?:[.][0-9]*)?|[.][0-9]+)(ns|us|µs|ms|s|m|h|d|w))+)$")'
                - message: must be more than zero, such as 30m; leave the field out for its default
                  rule: 'type(self) == int ? self != 0 : self.trim().matches("[1-9]")'
              registry:
                description: The BigQuery table in which launchers record their runs. Without it, set a selector,
                  and idleTTL, maxAge or leases.
                allOf:
                - anyOf:
                  - properties:
                      project:
                        enum:
                        - any value that is not blank, or no such field
                  - not:
                      properties:
                        project:
                          not: {}
                - anyOf:
                  - properties:
                      table:
                        enum:
                        - any value that is not blank, or no such field
                  - not:
                      properties:
                        table:
                          not: {}
                - anyOf:
                  - properties:
                      jobsTable:
                        enum:
                        - any value that is not blank, or no such field
                  - not:
                      properties:
                        jobsTable:
                          not: {}
                - anyOf:
                  - properties:
                      columns:
                        enum:
                        - any value that is not blank, or no such field
                  - not:
                      properties:
                        columns:
                          not: {}
                - anyOf:
                  - properties:
                      terminalStatuses:
                        enum:
                        - any value that is not blank, or no such field
                  - not:
                      properties:
                        terminalStatuses:
                          not: {}
                - anyOf:
                  - properties:
                      ignoredJobStatuses:
                        enum:
                        - any value that is not blank, or no such field
                  - not:
                      properties:
                        ignoredJobStatuses:
                          not: {}
                required:
                - dataset
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: 'a status is in liveStatuses and in ignoredJobStatuses: take it out of one'
                  rule: '!has(self.ignoredJobStatuses) || !self.ignoredJobStatuses.exists(ignored, has(self.liveStatuses)
                    && self.liveStatuses.exists(other, other.trim().upperAscii() == ignored.trim().upperAscii()))'
                - message: 'a status is in terminalStatuses and in ignoredJobStatuses: take it out of one'
                  rule: '!has(self.ignoredJobStatuses) || !self.ignoredJobStatuses.exists(ignored, has(self.terminalStatuses)
                    && self.terminalStatuses.exists(other, other.trim().upperAscii() == ignored.trim().upperAscii()))'
                nullable: true
                properties:
                  dataset:
                    description: The BigQuery dataset.
                    maxLength: 1056
                    type: string
                    x-kubernetes-validations:
                    - message: 'not a dataset name: use letters, digits and _, with no project'
                      rule: size(self.trim()) <= 1024 && self.trim().matches("^[A-Za-z0-9_]+$")
                  project:
                    description: 'The dataset''s project, in which the queries also run. Default: spec.project.'
                    maxLength: 132
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: 'not a Google Cloud project: write its id, such as acme-ml, or its number'
                      rule: 'type(self) == int ? self > 0 : self.trim().matches("^([1-9][0-9]*|([a-z0-9.-]+:)?[a-z]([a-z0-9-]*[a-z0-9])?)$")'
                    nullable: true
                  table:
                    description: The table of runs.
                    default: run_registry
                    maxLength: 1056
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: 'not a table name: use letters, digits, _ and -, with no dataset'
                      rule: size(self.trim()) <= 1024 && self.trim().matches("^[A-Za-z0-9_-]+$")
                  jobsTable:
                    description: 'The table of jobs. Default: run_jobs, which may be missing.'
                    maxLength: 1056
                    type: string
                    x-kubernetes-validations:
                    - message: 'not a table name: use letters, digits, _ and -, with no dataset'
                      rule: size(self.trim()) <= 1024 && self.trim().matches("^[A-Za-z0-9_-]+$")
                    nullable: true
                  columns:
                    description: Column names, for a table of your own.
                    allOf:
                    - anyOf:
                      - properties:
                          runId:
                            enum:
                            - any value that is not blank, or no such field
                      - not:
                          properties:
                            runId:
                              not: {}
                    - anyOf:
                      - properties:
                          status:
                            enum:
                            - any value that is not blank, or no such field
                      - not:
                          properties:
                            status:
                              not: {}
                    - anyOf:
                      - properties:
                          createdAt:
                            enum:
                            - any value that is not blank, or no such field
                      - not:
                          properties:
                            createdAt:
                              not: {}
                    - anyOf:
                      - properties:
                          runtimeSeconds:
                            enum:
                            - any value that is not blank, or no such field
                      - not:
                          properties:
                            runtimeSeconds:
                              not: {}
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                    properties:
                      runId:
                        description: 'The run''s id. Default: run_id.'
                        maxLength: 332
                        type: string
                        x-kubernetes-validations:
                        - message: 'not a column name: use letters, digits and _'
                          rule: size(self.trim()) <= 300 && self.trim().matches("^[A-Za-z_][A-Za-z0-9_]*$")
                        nullable: true
                      status:
                        description: 'The run''s status. Default: status.'
                        maxLength: 332
                        type: string
                        x-kubernetes-validations:
                        - message: 'not a column name: use letters, digits and _'
                          rule: size(self.trim()) <= 300 && self.trim().matches("^[A-Za-z_][A-Za-z0-9_]*$")
                        nullable: true
                      createdAt:
                        description: 'When the run began, a TIMESTAMP. Default: created_at.'
                        maxLength: 332
                        type: string
                        x-kubernetes-validations:
                        - message: 'not a column name: use letters, digits and _'
                          rule: size(self.trim()) <= 300 && self.trim().matches("^[A-Za-z_][A-Za-z0-9_]*$")
                        nullable: true
                      runtimeSeconds:
                        description: 'How long the run took. Default: runtime_seconds, which may be missing from
                          the table.'
                        maxLength: 332
                        type: string
                        x-kubernetes-validations:
                        - message: 'not a column name: use letters, digits and _'
                          rule: size(self.trim()) <= 300 && self.trim().matches("^[A-Za-z_][A-Za-z0-9_]*$")
                        nullable: true
                  liveStatuses:
                    description: Statuses of a run that needs its cluster. Case does not matter. STAGED is live
                      too, unless it is listed as terminal.
                    default:
                    - RUNNING
                    - PENDING
                    - AWAITING_CAPACITY
                    items:
                      maxLength: 96
                      type: string
                      x-kubernetes-validations:
                      - message: 'not a status: write one such as RUNNING'
                        rule: size(self.trim()) <= 64 && self.trim().matches("^.+$")
                    maxItems: 32
                    type: array
                  terminalStatuses:
                    description: Statuses of a run that has ended. A status in neither list keeps the cluster.
                    default:
                    - COMPLETED
                    - FAILED
                    - PARTIAL
                    - CANCELLED
                    items:
                      maxLength: 96
                      type: string
                      x-kubernetes-validations:
                      - message: 'not a status: write one such as RUNNING'
                        rule: size(self.trim()) <= 64 && self.trim().matches("^.+$")
                    maxItems: 32
                    nullable: true
                    type: array
                  ignoredJobStatuses:
                    description: 'Statuses of a job that never launched. Its row is ignored once it is minAge old.
                      Default: EMITTED if the jobs table is run_jobs, and otherwise none.'
                    items:
                      maxLength: 96
                      type: string
                      x-kubernetes-validations:
                      - message: 'not a status: write one such as RUNNING'
                        rule: size(self.trim()) <= 64 && self.trim().matches("^.+$")
                    maxItems: 32
                    type: array
                    nullable: true
              selector:
                description: Which Ray clusters this policy manages.
                allOf:
                - anyOf:
                  - properties:
                      matchLabels:
                        enum:
                        - any value that is not blank, or no such field
                  - not:
                      properties:
                        matchLabels:
                          not: {}
                - anyOf:
                  - properties:
                      namePrefix:
                        enum:
                        - any value that is not blank, or no such field
                  - not:
                      properties:
                        namePrefix:
                          not: {}
                - anyOf:
                  - properties:
                      ownerLabel:
                        enum:
                        - any value that is not blank, or no such field
                  - not:
                      properties:
                        ownerLabel:
                          not: {}
                - anyOf:
                  - properties:
                      runIdLabel:
                        enum:
                        - any value that is not blank, or no such field
                  - not:
                      properties:
                        runIdLabel:
                          not: {}
                minProperties: 1
                type: object
                x-kubernetes-preserve-unknown-fields: true
                x-kubernetes-validations:
                - message: 'matchAll and matchLabels exclude each other: remove one'
                  rule: '!(has(self.matchAll) && self.matchAll && has(self.matchLabels))'
                nullable: true
                properties:
                  matchLabels:
                    description: 'Labels that a cluster must all carry. Default with a registry: app: scale-forecasting.'
                    additionalProperties:
                      maxLength: 95
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: 'not label text: use lower-case letters, digits, _ and -'
                        rule: size(self.trim()) <= 63 && self.trim().matches("^[^\\x00-\\x2c./:-@A-Z\\x5b-\\x5e`{-\\x7f]*$")
                          && (self == '' || self.trim() != '')
                    maxProperties: 64
                    minProperties: 1
                    type: object
                    x-kubernetes-validations:
                    - message: 'a label is blank: give it a value, or remove it'
                      rule: self.all(key, type(self[key]) == string)
                    nullable: true
                  matchAll:
                    description: 'Select Ray clusters whatever their labels. Default: false.'
                    type: boolean
                  namePrefix:
                    description: 'With a registry, what stands before the run id in a name (default: sf-ray-, or
                      nothing with runIdLabel). Without one, only names that start with it are selected.'
                    maxLength: 94
                    type: string
                    x-kubernetes-validations:
                    - message: 'not the start of a name: use a-z, digits and -, with no wildcard'
                      rule: size(self.trim()) <= 62 && self.trim().matches("^([a-z][a-z0-9-]*)?$") && (self == ''
                        || self.trim() != '')
                    nullable: true
                  ownerLabel:
                    description: 'The label that names the owning dataset; "" turns the two owner rules off. Default
                      with a registry: registry.'
                    maxLength: 95
                    type: string
                    x-kubernetes-validations:
                    - message: 'not label text: use lower-case letters, digits, _ and -'
                      rule: size(self.trim()) <= 63 && self.trim().matches("^[^\\x00-\\x2c./:-@A-Z\\x5b-\\x5e`{-\\x7f]*$")
                        && (self == '' || self.trim() != '')
                    nullable: true
                  runIdLabel:
                    description: Take the run id from this label, matched exactly, instead of from the name.
                    maxLength: 95
                    type: string
                    x-kubernetes-validations:
                    - message: 'not a label: use lower-case letters, digits, _ and -'
                      rule: size(self.trim()) <= 63 && self.trim().matches("^[^\\x00-\\x2c./:-@A-Z\\x5b-\\x5e`{-\\x7f]+$")
                    nullable: true
              holds:
                description: Clusters that no policy may delete.
                default: []
                items:
                  allOf:
                  - anyOf:
                    - properties:
                        project:
                          enum:
                          - any value that is not blank, or no such field
                    - not:
                        properties:
                          project:
                            not: {}
                  required:
                  - name
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    name:
                      description: A cluster's name, or a glob such as sf-ray-demo-*.
                      maxLength: 288
                      type: string
                      x-kubernetes-validations:
                      - message: 'not a cluster name: write the short name, or a glob such as sf-ray-demo-*'
                        rule: size(self.trim()) <= 256 && self.trim().matches("^[A-Za-z0-9*?!\\x5b\\x5d-]+$")
                    project:
                      description: 'Hold it in this project only. Default: in all of the policy''s projects.'
                      maxLength: 132
                      minimum: 1
                      pattern: ^[\s\xa0]*([1-9][0-9]*|([a-z0-9.-]+:)?[a-z]([a-z0-9-]*[a-z0-9])?)[\s\xa0]*$
                      x-kubernetes-int-or-string: true
                      nullable: true
                    region:
                      description: Hold it in this region only. With an unknown region, it holds in all of them.
                      maxLength: 72
                      type: string
                      x-kubernetes-validations:
                      - messageExpression: '''this is a zone: write its region, '' + self.find(''[A-Za-z]+-[A-Za-z]+[0-9]+'')'
                        rule: self.trim() == '' || !self.trim().matches("^([A-Za-z]+-[A-Za-z]+[0-9]+)-[A-Za-z]$")
                      - message: 'not a region: write one such as us-central1'
                        rule: self.trim() == '' || self.trim().matches("^[A-Za-z]+-[A-Za-z]+[0-9]+(-[A-Za-z])?$")
                    until:
                      description: 'A date, or a time with its offset. A date, and midnight UTC, last to that day''s
                        end in UTC. Default: for good.'
                      maxLength: 72
                      type: string
                      x-kubernetes-validations:
                      - message: 'not a date: write 2027-01-15, or a time with its offset: 2027-01-15T10:00:00Z,
                          2027-01-15T10:00:00+05:30'
                        rule: self.trim() == '' || self.trim().matches("^[2-8][0-9]{3}-[0-9]{2}-[0-9]{2}([Tt ]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{1,9})?)?([Zz]|[+-]([01][0-9]|2[0-3]):[0-5][0-9]))?$")
                    reason:
                      description: Shown in the plan.
                      maxLength: 256
                      type: string
                maxItems: 100
                nullable: true
                type: array
              limits:
                description: Limits on one sweep's deletes.
                allOf:
                - anyOf:
                  - properties:
                      maxDeletes:
                        enum:
                        - any value that is not blank, or no such field
                  - not:
                      properties:
                        maxDeletes:
                          not: {}
                - anyOf:
                  - properties:
                      maxNoHeader:
                        enum:
                        - any value that is not blank, or no such field
                  - not:
                      properties:
                        maxNoHeader:
                          not: {}
                - anyOf:
                  - properties:
                      maxLapsed:
                        enum:
                        - any value that is not blank, or no such field
                  - not:
                      properties:
                        maxLapsed:
                          not: {}
                type: object
                x-kubernetes-preserve-unknown-fields: true
                default: {}
                nullable: true
                properties:
                  maxDeletes:
                    description: The most deletes that one sweep starts; 0 deletes nothing.
                    default: 50
                    maximum: 1000000
                    minimum: 0
                    nullable: true
                    type: integer
                  maxNoHeader:
                    description: If more clusters than this have no row in the registry, it may be wrong, so none
                      of them is reaped.
                    default: 5
                    maximum: 1000000
                    minimum: 0
                    nullable: true
                    type: integer
                  maxLapsed:
                    description: 'More running clusters with a lapsed lease than this means that launchers may be
                      unable to renew: only those that Ray calls idle are reaped.'
                    default: 5
                    maximum: 1000000
                    minimum: 0
                    nullable: true
                    type: integer
                  concurrency:
                    description: 'Deletes being checked and sent at once: 8, 2..16, auto or auto..16.'
                    default: auto
                    maxLength: 52
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: 'not an amount: write a whole number from 1, a range or auto, such as 8, 2..16, auto
                        or auto..16'
                      rule: 'type(self) == int ? self >= 1 && self < 1000000000 : self.trim().matches("^(auto|[1-9][0-9]{0,8})([.][.][1-9][0-9]{0,8})?$")'
              windows:
                description: 'The times in which deletes may start. Default: always.'
                items:
                  allOf:
                  - anyOf:
                    - properties:
                        days:
                          enum:
                          - any value that is not blank, or no such field
                    - not:
                        properties:
                          days:
                            not: {}
                  - anyOf:
                    - properties:
                        timeZone:
                          enum:
                          - any value that is not blank, or no such field
                    - not:
                        properties:
                          timeZone:
                            not: {}
                  required:
                  - from
                  - to
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    days:
                      description: 'The days on which it opens. Default: every day.'
                      items:
                        maxLength: 41
                        type: string
                        x-kubernetes-validations:
                        - message: 'not a day: write Mon, Tue, Wed, Thu, Fri, Sat or Sun'
                          rule: self.trim().matches("^(Mon|mon|MON|Monday|monday|MONDAY|Tue|tue|TUE|Tuesday|tuesday|TUESDAY|Wed|wed|WED|Wednesday|wednesday|WEDNESDAY|Thu|thu|THU|Thursday|thursday|THURSDAY|Fri|fri|FRI|Friday|friday|FRIDAY|Sat|sat|SAT|Saturday|saturday|SATURDAY|Sun|sun|SUN|Sunday|sunday|SUNDAY)$")
                      maxItems: 7
                      minItems: 1
                      type: array
                      nullable: true
                    from:
                      description: When it opens, such as "22:00".
                      maxLength: 37
                      type: string
                      x-kubernetes-validations:
                      - message: 'not a time of day: write hours and minutes in quotes, such as "06:00" or "22:30"'
                        rule: self.trim().matches("^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$")
                    to:
                      description: 'When it closes: on the next day if earlier than from; "24:00" is midnight.'
                      maxLength: 37
                      type: string
                      x-kubernetes-validations:
                      - message: 'not a time of day: write hours and minutes in quotes, such as "06:00" or "22:30"'
                        rule: self.trim().matches("^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$")
                    timeZone:
                      description: An IANA time zone, such as Europe/Oslo.
                      default: UTC
                      maxLength: 96
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: 'not a time zone: write an IANA name, such as Europe/Oslo'
                        rule: self.trim() != ''
                maxItems: 32
                minItems: 1
                type: array
                nullable: true
              notify:
                description: Post to a webhook when a sweep changes something.
                allOf:
                - anyOf:
                  - properties:
                      required:
                        enum:
                        - any value that is not blank, or no such field
                  - not:
                      properties:
                        required:
                          not: {}
                - anyOf:
                  - properties:
                      owners:
                        enum:
                        - any value that is not blank, or no such field
                  - not:
                      properties:
                        owners:
                          not: {}
                required:
                - secretRef
                type: object
                x-kubernetes-preserve-unknown-fields: true
                nullable: true
                properties:
                  secretRef:
                    description: Where the webhook's URL is kept.
                    required:
                    - name
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      name:
                        description: A Secret in the policy's namespace.
                        maxLength: 285
                        type: string
                        x-kubernetes-validations:
                        - message: 'not a Secret''s name: use a-z, digits, . and -'
                          rule: size(self.trim()) <= 253 && self.trim().matches("^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$")
                      key:
                        description: The key that holds the webhook's URL.
                        default: url
                        maxLength: 285
                        type: string
                        x-kubernetes-validations:
                        - message: 'not a Secret''s key: use letters, digits, ., _ and -'
                          rule: size(self.trim()) <= 253 && self.trim().matches("^[A-Za-z0-9._-]+$")
                  format:
                    description: 'The shape of the message: slack or json.'
                    default: slack
                    enum:
                    - slack
                    - json
                    - 'slack

                      '
                    - 'json

                      '
                    type: string
                  required:
                    description: 'Start warnBefore only once the webhook has taken a notice that names the cluster.
                      Default: true for a cluster whose warnBefore is above zero.'
                    type: boolean
                    nullable: true
                  owners:
                    description: How to tell whose cluster it is, and to mention them.
                    allOf:
                    - anyOf:
                      - properties:
                          mentions:
                            enum:
                            - any value that is not blank, or no such field
                      - not:
                          properties:
                            mentions:
                              not: {}
                    required:
                    - label
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    nullable: true
                    properties:
                      label:
                        description: The label whose value names a cluster's owner, such as owner.
                        maxLength: 95
                        type: string
                        x-kubernetes-validations:
                        - message: 'not a label: use lower-case letters, digits, _ and -'
                          rule: size(self.trim()) <= 63 && self.trim().matches("^[^\\x00-\\x2c./:-@A-Z\\x5b-\\x5e`{-\\x7f]+$")
                      mentions:
                        description: 'For each value of that label, whom a warning mentions, such as {alice: U024BE7LH}.'
                        additionalProperties:
                          maxLength: 72
                          type: string
                          x-kubernetes-validations:
                          - message: 'not a chat id: write a Slack member''s or group''s id, such as U024BE7LH,
                              or Google Chat''s, such as users/1234'
                            rule: size(self.trim()) <= 40 && self.trim().matches("^([UWS][A-Z0-9]+|users/[0-9]+)$")
                        maxProperties: 1000
                        type: object
                        nullable: true
              prices:
                description: US dollars an hour for a type of machine, accelerator or disk (one GiB), in place of
                  the built-in price.
                additionalProperties:
                  maximum: 1000000
                  minimum: 0
                  type: number
                maxProperties: 128
                type: object
              quota:
                description: 'Each region''s quota, such as {us-central1: {cpus: 96, NVIDIA_TESLA_T4: 12}}.'
                additionalProperties:
                  additionalProperties:
                    maximum: 1000000000
                    minimum: 0
                    type: integer
                  maxProperties: 16
                  type: object
                maxProperties: 64
                type: object
          status:
            description: What the last sweep found and did.
            type: object
            properties:
              observedGeneration:
                description: The generation that this status describes.
                type: integer
              mode:
                description: 'The first that applies: Suspended, Paused, DryRun, Enforce.'
                type: string
              lastSweepTime:
                description: When the last sweep started.
                format: date-time
                type: string
              nextSweepTime:
                description: When the next is due.
                format: date-time
                type: string
              lastHandledSweepRequest:
                description: The last rayreaper.dev/sweep-requested-at that was acted on.
                type: string
              summary:
                description: The plan in numbers.
                type: object
                properties:
                  clusters:
                    description: Selected Ray clusters.
                    type: integer
                  reapable:
                    description: Clusters with the verdict Reap.
                    type: integer
                  kept:
                    description: Clusters with the verdict Keep.
                    type: integer
                  unmanaged:
                    description: Ray clusters that the selector leaves out.
                    type: integer
                  unjudged:
                    description: Clusters kept only because something could not be read.
                    type: integer
                  stillBilling:
                    description: Clusters whose delete failed or timed out.
                    type: integer
                  projects:
                    description: Projects in the policy's scope.
                    type: integer
                  locations:
                    description: Pairs of a project and a region.
                    type: integer
                  skipped:
                    description: Locations where the API is off, or whose region the project may not use.
                    type: integer
                  reapedTotal:
                    description: Verified deletes in this policy's life.
                    type: integer
                  wastedPerHour:
                    description: 'US dollars, estimated: all that the rules would reap, before limits. Clusters
                      of unknown price are left out; absent if that is all of them.'
                    type: string
                  unused:
                    description: Clusters that are idle or connected, whatever their verdict.
                    type: integer
                  unusedPerHour:
                    description: 'US dollars, estimated: all unused clusters.'
                    type: string
                  nextReapAt:
                    description: The earliest reapAt of any cluster.
                    format: date-time
                    type: string
                  nextReapCount:
                    description: Clusters due within an interval of nextReapAt.
                    type: integer
                  plan:
                    description: The plan in one line.
                    type: string
              plan:
                description: 'The clusters: first those still billing, then Reap, then Keep.'
                items:
                  required:
                  - name
                  - region
                  - state
                  - verdict
                  - reason
                  - message
                  type: object
                  properties:
                    name:
                      description: The cluster's name.
                      type: string
                    project:
                      description: Its project.
                      type: string
                    region:
                      description: Its region.
                      type: string
                    state:
                      description: Its state on Vertex AI.
                      type: string
                    createTime:
                      description: When it was created.
                      format: date-time
                      type: string
                    verdict:
                      description: Reap or Keep.
                      type: string
                    reason:
                      description: The rule or limit that decided.
                      type: string
                    message:
                      description: The reason, for a person.
                      type: string
                    hourlyCost:
                      description: US dollars, estimated; absent if unknown.
                      type: string
                    costBasis:
                      description: 'Why hourlyCost is no list price: minimum, estimated, policy or otherRegion.'
                      type: string
                    activity:
                      description: busy, connected, idle or unknown.
                      type: string
                    lastUsed:
                      description: Its last sign of life.
                      format: date-time
                      type: string
                    lifetime:
                      description: policy, label, or the name of an override.
                      type: string
                    reapAt:
                      description: When a running TTL or a waiting verdict is expected to act.
                      format: date-time
                      type: string
                    outcome:
                      description: How its delete ended.
                      type: string
                    endTime:
                      description: When its delete ended.
                      format: date-time
                      type: string
                maxItems: 200
                type: array
              planOmitted:
                description: Entries for which plan had no room.
                type: integer
              unmatchedHolds:
                description: The holds that cover no cluster.
                items:
                  type: string
                type: array
              recentDeletes:
                description: The latest deletes, with their outcomes.
                items:
                  required:
                  - name
                  - region
                  - state
                  - verdict
                  - reason
                  - message
                  type: object
                  properties:
                    name:
                      description: The cluster's name.
                      type: string
                    project:
                      description: Its project.
                      type: string
                    region:
                      description: Its region.
                      type: string
                    state:
                      description: Its state on Vertex AI.
                      type: string
                    createTime:
                      description: When it was created.
                      format: date-time
                      type: string
                    verdict:
                      description: Reap or Keep.
                      type: string
                    reason:
                      description: The rule or limit that decided.
                      type: string
                    message:
                      description: The reason, for a person.
                      type: string
                    hourlyCost:
                      description: US dollars, estimated; absent if unknown.
                      type: string
                    costBasis:
                      description: 'Why hourlyCost is no list price: minimum, estimated, policy or otherRegion.'
                      type: string
                    activity:
                      description: busy, connected, idle or unknown.
                      type: string
                    lastUsed:
                      description: Its last sign of life.
                      format: date-time
                      type: string
                    lifetime:
                      description: policy, label, or the name of an override.
                      type: string
                    reapAt:
                      description: When a running TTL or a waiting verdict is expected to act.
                      format: date-time
                      type: string
                    outcome:
                      description: How its delete ended.
                      type: string
                    endTime:
                      description: When its delete ended.
                      format: date-time
                      type: string
                maxItems: 20
                type: array
              trial:
                description: What enforcing would have done, in a dry run.
                required:
                - since
                type: object
                properties:
                  since:
                    description: When the spec last changed what it reaps.
                    format: date-time
                    type: string
                  wouldHaveReaped:
                    description: Clusters that reached the verdict Reap, each once.
                    type: integer
                  usedAgain:
                    description: Of wouldHaveReaped, those that then showed work, a live run or a renewed lease.
                    type: integer
                  usedAgainClusters:
                    description: The last 20 that were used again.
                    items:
                      required:
                      - name
                      - region
                      - state
                      - verdict
                      - reason
                      - message
                      type: object
                      properties:
                        name:
                          description: The cluster's name.
                          type: string
                        project:
                          description: Its project.
                          type: string
                        region:
                          description: Its region.
                          type: string
                        state:
                          description: Its state on Vertex AI.
                          type: string
                        createTime:
                          description: When it was created.
                          format: date-time
                          type: string
                        verdict:
                          description: Reap or Keep.
                          type: string
                        reason:
                          description: The rule or limit that decided.
                          type: string
                        message:
                          description: The reason, for a person.
                          type: string
                        hourlyCost:
                          description: US dollars, estimated; absent if unknown.
                          type: string
                        costBasis:
                          description: 'Why hourlyCost is no list price: minimum, estimated, policy or otherRegion.'
                          type: string
                        activity:
                          description: busy, connected, idle or unknown.
                          type: string
                        lastUsed:
                          description: Its last sign of life.
                          format: date-time
                          type: string
                        lifetime:
                          description: policy, label, or the name of an override.
                          type: string
                        reapAt:
                          description: When a running TTL or a waiting verdict is expected to act.
                          format: date-time
                          type: string
                        outcome:
                          description: How its delete ended.
                          type: string
                        endTime:
                          description: When its delete ended.
                          format: date-time
                          type: string
                    maxItems: 20
                    type: array
                  unobserved:
                    description: Of wouldHaveReaped, those whose Ray never answered.
                    type: integer
                  avoidableDollars:
                    description: US dollars that those not used again have billed since, estimated.
                    type: string
                  unpriced:
                    description: Those not used again whose price is unknown.
                    type: integer
                  uncounted:
                    description: Clusters left out at the last sweep, because the policy cannot remember so many.
                    type: integer
              quota:
                description: The use of spec.quota.
                items:
                  required:
                  - region
                  - resource
                  - limit
                  - held
                  - free
                  - reclaimable
                  type: object
                  properties:
                    region:
                      description: The region.
                      type: string
                    resource:
                      description: cpus, or an accelerator type.
                      type: string
                    limit:
                      description: As given in spec.quota.
                      type: integer
                    held:
                      description: By every persistent resource in the region.
                      type: integer
                    free:
                      description: The limit less what is held.
                      type: integer
                    reclaimable:
                      description: Held by clusters that the rules would reap.
                      type: integer
                type: array
              conditions:
                description: Ready, and the conditions that explain it.
                items:
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                  properties:
                    type:
                      description: What the condition is about.
                      maxLength: 316
                      type: string
                    status:
                      description: Whether it holds.
                      type: string
                    reason:
                      description: Why, in one word.
                      maxLength: 1024
                      type: string
                    message:
                      description: Why, for a person.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The spec's generation when it was set.
                      type: integer
                    lastTransitionTime:
                      description: When its status last changed.
                      format: date-time
                      type: string
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              store:
                description: The operator's store, which commands then use too.
                type: string
              holds:
                description: While the policy is stalled, the holds that still apply.
                items:
                  required:
                  - project
                  - name
                  type: object
                  properties:
                    project:
                      description: The project, folder or organization; empty for any.
                      type: string
                    name:
                      description: A cluster's name, or a glob.
                      type: string
                    region:
                      description: The region to which it is limited.
                      type: string
                    until:
                      description: When it lapses.
                      format: date-time
                      type: string
                    reason:
                      description: As the hold gives it.
                      type: string
                type: array
              memory:
                description: The state of releases before 0.3.0, until it has moved to the RayReapState.
                type: object
                x-kubernetes-preserve-unknown-fields: true
            default:
              observedGeneration: -1
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rayreapstates.rayreaper.dev
spec:
  group: rayreaper.dev
  scope: Namespaced
  names:
    kind: RayReapState
    plural: rayreapstates
    listKind: RayReapStateList
    singular: rayreapstate
  versions:
  - name: v1alpha1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Clusters
      type: integer
      jsonPath: .clusters
    - name: Last-Sweep
      type: date
      jsonPath: .lastSweepTime
    schema:
      openAPIV3Schema:
        type: object
        description: What the operator remembers for the RayReapPolicy of the same name. Do not edit it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          version:
            type: integer
            description: The format of this document.
          policy:
            type: string
            description: The policy's namespace and name.
          lastSweepTime:
            type: string
            description: When its last plan was made.
          clusters:
            type: integer
            description: How many clusters it has a record of.
          data:
            type: string
            description: 'The totals, the holds and the records: JSON, in gzip, in base64.'
