# Generated from crates/hub/src/resources.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleetmembers.funicular.dev
spec:
  group: funicular.dev
  names:
    categories:
    - funicular
    kind: FleetMember
    plural: fleetmembers
    singular: fleetmember
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.rollout
      name: Rollout
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A cluster that funicular's controller may upgrade.
        properties:
          spec:
            description: >-
              A cluster that rollouts in the same namespace may select, by its name or its
              labels.
            properties:
              config:
                description: The keys of `funicular.yaml`, in place of the rollout's.
                x-kubernetes-preserve-unknown-fields: true
              context:
                description: "The kubeconfig's context. Default: its current one."
                nullable: true
                type: string
              inventory:
                description: The text of an Ansible inventory of its hosts, in INI or YAML.
                nullable: true
                type: string
              kubeconfig:
                description: >-
                  Its kubeconfig, with the certificates or the token embedded. Enough for
                  OpenShift and for operators.
                nullable: true
                properties:
                  key:
                    description: "Default: `kubeconfig` or `value` for a kubeconfig, and else `value`."
                    nullable: true
                    type: string
                  secret:
                    description: The Secret's name.
                    type: string
                required:
                - secret
                type: object
              sshConfig:
                description: >-
                  The text of an SSH configuration, as for a bastion. Only with
                  `--allow-commands`.
                nullable: true
                type: string
              sshSecret:
                description: A Secret with `ssh-privatekey` and `known_hosts`, for its hosts.
                nullable: true
                type: string
              sshUser:
                description: >-
                  The SSH user where the inventory names none. Without an inventory, the hosts
                  are the Nodes.
                nullable: true
                type: string
              windows:
                description: "When it may start. Default: those of the rollout's `maintenance`."
                items:
                  properties:
                    days:
                      description: "The days on which it starts: `sat`, `mon-fri` or a list. Default: every day."
                      x-kubernetes-preserve-unknown-fields: true
                    hours:
                      description: "Such as `22:00-04:00`. Default: all day."
                      nullable: true
                      type: string
                    timeZone:
                      description: An IANA name, such as `Europe/Berlin` or `UTC`.
                      type: string
                  required:
                  - timeZone
                  type: object
                nullable: true
                type: array
            type: object
          status:
            description: What a rollout last saw of it.
            nullable: true
            properties:
              conditions:
                default: []
                description: "`Ready`: nothing was found that stands in the way of an upgrade."
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      description: "`True` or `False`."
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              rollout:
                default: ""
                description: That rollout's name.
                type: string
              state:
                default: ""
                description: Its state in that rollout.
                type: string
              version:
                default: ""
                description: Of Kubernetes or OpenShift.
                type: string
            type: object
        required:
        - spec
        title: FleetMember
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleetrollouts.funicular.dev
spec:
  group: funicular.dev
  names:
    categories:
    - funicular
    kind: FleetRollout
    plural: fleetrollouts
    singular: fleetrollout
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.target
      name: Target
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.tally
      name: Members
      type: string
    - jsonPath: .status.reason
      name: Why
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: An upgrade of many clusters, in canaries and waves.
        properties:
          spec:
            description: One change for the members of this namespace, or a channel for them to follow.
            properties:
              accept:
                description: The ids of findings to waive.
                items:
                  type: string
                type: array
              after:
                description: Rollouts in this namespace that must be done first.
                items:
                  type: string
                nullable: true
                type: array
              allOperators:
                description: Upgrades every operator in place of the cluster.
                type: boolean
              approval:
                description: "With `Manual`, nothing starts until `approved` is set. Default: `Automatic`."
                enum:
                - Automatic
                - Manual
                type: string
              approved:
                description: The `status.plan` that has been approved.
                nullable: true
                type: string
              backup:
                description: On OpenShift, backs etcd up before each hop.
                type: boolean
              canaries:
                description: "How many go first, or a list of their names. Default: 1."
                x-kubernetes-preserve-unknown-fields: true
              channel:
                description: >-
                  The channel of the named operators, or else OpenShift's. One such as
                  `stable-4.16` needs no `to`.
                nullable: true
                type: string
              checkTimeout:
                description: "How long one member's check may take. Default: `2m`; with hosts or operators, `15m`."
                nullable: true
                type: string
              config:
                description: The keys of `funicular.yaml`, in place of the controller's.
                x-kubernetes-preserve-unknown-fields: true
              etcdVersion:
                description: "etcd's image tag. Default: the cluster's pin, else the target kubeadm's choice."
                nullable: true
                type: string
              except:
                description: Not these, even if they have begun or failed.
                items:
                  type: string
                type: array
              failureBudget:
                description: "How many may fail, or what share; one more halts the rollout. Default: `2%`."
                x-kubernetes-preserve-unknown-fields: true
              follow:
                description: With it, the rollout looks again after it has ended, and takes whatever is new.
                nullable: true
                properties:
                  every:
                    description: "How long it rests between looks. Default: `1h`."
                    nullable: true
                    type: string
                type: object
              limits:
                additionalProperties:
                  format: int64
                  type: integer
                description: "The same, among members with one value of a label, as in `{site: 1}`."
                nullable: true
                type: object
              maintenance:
                description: >-
                  The first entry that selects a member gives it its windows, unless it has its
                  own.
                items:
                  properties:
                    selector:
                      description: "Labels, written as for `kubectl -l`. Default: every member."
                      nullable: true
                      type: string
                    windows:
                      description: When those members may start.
                      items:
                        properties:
                          days:
                            description: "The days on which it starts: `sat`, `mon-fri` or a list. Default: every day."
                            x-kubernetes-preserve-unknown-fields: true
                          hours:
                            description: "Such as `22:00-04:00`. Default: all day."
                            nullable: true
                            type: string
                          timeZone:
                            description: An IANA name, such as `Europe/Berlin` or `UTC`.
                            type: string
                        required:
                        - timeZone
                        type: object
                      type: array
                  required:
                  - windows
                  type: object
                type: array
              maxConcurrency:
                description: "How many may be upgrading at once, over all replicas. Default: 10."
                format: int64
                minimum: 1.0
                nullable: true
                type: integer
              members:
                description: Only the members with these names, where `*` stands for any text.
                items:
                  type: string
                type: array
              operators:
                description: >-
                  Operators to upgrade in place of the cluster, each as `PACKAGE` or
                  `PACKAGE@VERSION`.
                items:
                  type: string
                type: array
              paused:
                description: No further member starts. Those in flight go on.
                type: boolean
              prePull:
                description: On OpenShift, pulls each hop's images beforehand.
                type: boolean
              release:
                description: A release, as `docker://NAME@sha256:DIGEST`.
                nullable: true
                type: string
              repair:
                description: >-
                  First frees stuck operators, by the repairs that need no waiver or have one in
                  `accept`.
                type: boolean
              repeatLimit:
                description: "The same, for any one cause. Default: 2."
                x-kubernetes-preserve-unknown-fields: true
              retry:
                description: Any text. When it changes, the members that have failed are tried again.
                type: string
              selector:
                description: Only the members with these labels, written as for `kubectl -l`.
                nullable: true
                type: string
              soak:
                description: "How long the canaries, and each wave, must stay healthy. Default: `0s`."
                nullable: true
                type: string
              timeout:
                description: "Each member's deadline. Default: `4h`."
                nullable: true
                type: string
              to:
                description: A version, or a minor for its newest patch, in quotes.
                nullable: true
                type: string
              waves:
                description: Each is a size such as 10 or `25%`, or has `size`, `selector` and `soak`.
                items:
                  x-kubernetes-preserve-unknown-fields: true
                nullable: true
                type: array
              webhooks:
                description: Where to post what happens.
                items:
                  properties:
                    bearerToken:
                      description: "Sent as `Authorization: Bearer`."
                      nullable: true
                      properties:
                        key:
                          description: "Default: `kubeconfig` or `value` for a kubeconfig, and else `value`."
                          nullable: true
                          type: string
                        secret:
                          description: The Secret's name.
                          type: string
                      required:
                      - secret
                      type: object
                    headers:
                      additionalProperties:
                        description: One key of a Secret in the same namespace.
                        properties:
                          key:
                            description: "Default: `kubeconfig` or `value` for a kubeconfig, and else `value`."
                            nullable: true
                            type: string
                          secret:
                            description: The Secret's name.
                            type: string
                        required:
                        - secret
                        type: object
                      description: Further headers, by name.
                      type: object
                    url:
                      description: Where to post.
                      nullable: true
                      type: string
                    urlFrom:
                      description: In place of `url`, for one that is itself a secret.
                      nullable: true
                      properties:
                        key:
                          description: "Default: `kubeconfig` or `value` for a kubeconfig, and else `value`."
                          nullable: true
                          type: string
                        secret:
                          description: The Secret's name.
                          type: string
                      required:
                      - secret
                      type: object
                  type: object
                type: array
            type: object
          status:
            description: How far it is.
            nullable: true
            properties:
              began:
                description: When this round's first member was started.
                x-kubernetes-preserve-unknown-fields: true
              causes:
                default: []
                description: "Why members have failed or are left out: the 20 gravest and most common causes."
                items:
                  properties:
                    clusters:
                      description: The first few of them.
                      items:
                        type: string
                      type: array
                    count:
                      description: How many clusters have it.
                      format: int64
                      type: integer
                    id:
                      description: Its finding's.
                      type: string
                    key:
                      description: The same for the same trouble on any cluster.
                      type: string
                    message:
                      description: As the first of its clusters has it.
                      type: string
                    remedy:
                      description: What to do about it.
                      type: string
                  required:
                  - clusters
                  - count
                  - id
                  - key
                  - message
                  - remedy
                  type: object
                type: array
              conditions:
                default: []
                description: "`Ready`: every member has arrived. `Progressing`: it goes on by itself. `Degraded`: it needs a person."
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      description: "`True` or `False`."
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              counts:
                additionalProperties:
                  format: int64
                  type: integer
                default: {}
                description: How many are in each state.
                type: object
              firstRound:
                default: 0
                description: "For the controller: the first round that had this target."
                format: int64
                type: integer
              halted:
                default: false
                description: "For the controller: whether failures forbid further starts, also while the phase is `Running`."
                type: boolean
              lastTicket:
                default: 0
                description: "For the controller: the number of the last ticket."
                format: int64
                type: integer
              nextRound:
                description: With `follow`, when it looks again.
                x-kubernetes-preserve-unknown-fields: true
              observedGeneration:
                default: 0
                description: Of the `spec` that this describes.
                format: int64
                type: integer
              opened:
                description: "For the controller: when this round was opened."
                x-kubernetes-preserve-unknown-fields: true
              order:
                default: {}
                description: "For the controller: what this round asks of each member."
                properties:
                  allOperators:
                    description: Upgrades every operator in place of the cluster.
                    type: boolean
                  backup:
                    description: On OpenShift, backs etcd up before each hop.
                    type: boolean
                  channel:
                    description: >-
                      The channel of the named operators, or else OpenShift's. One such as
                      `stable-4.16` needs no `to`.
                    nullable: true
                    type: string
                  etcdVersion:
                    description: "etcd's image tag. Default: the cluster's pin, else the target kubeadm's choice."
                    nullable: true
                    type: string
                  operators:
                    description: >-
                      Operators to upgrade in place of the cluster, each as `PACKAGE` or
                      `PACKAGE@VERSION`.
                    items:
                      type: string
                    type: array
                  prePull:
                    description: On OpenShift, pulls each hop's images beforehand.
                    type: boolean
                  release:
                    description: A release, as `docker://NAME@sha256:DIGEST`.
                    nullable: true
                    type: string
                  repair:
                    description: >-
                      First frees stuck operators, by the repairs that need no waiver or have one in
                      `accept`.
                    type: boolean
                  to:
                    description: A version, or a minor for its newest patch, in quotes.
                    nullable: true
                    type: string
                type: object
              phase:
                default: Waiting
                description: "`Waiting`, `Screening`, `AwaitingApproval`, `Running`, `Paused`, `Halted`, `Partial`, `Done` or `Invalid`."
                enum:
                - Waiting
                - Screening
                - AwaitingApproval
                - Running
                - Paused
                - Halted
                - Partial
                - Done
                - Invalid
                type: string
              plan:
                default: ""
                description: >-
                  What to set `spec.approved` to. It changes when those versions do, or the
                  repairs.
                type: string
              reason:
                default: ""
                description: What it waits for, or why it has halted.
                type: string
              roll:
                default: ""
                description: "For the controller: a checksum of its members' names."
                type: string
              round:
                default: 0
                description: Counts its screenings of the whole fleet.
                format: int64
                type: integer
              screened:
                description: "For the controller: when its screening ended."
                x-kubernetes-preserve-unknown-fields: true
              seen:
                default: ""
                description: "For the controller: the newest revision of any run that this status takes account of."
                type: string
              tally:
                default: ""
                description: The same, in words.
                type: string
              target:
                default: ""
                description: The versions that the screening found.
                type: string
              task:
                default: ""
                description: Such as "upgrade to 4.16".
                type: string
              tickets:
                default: []
                description: "For the controller: the members that may start, and have yet to."
                items:
                  properties:
                    kind:
                      enum:
                      - Start
                      - Prove
                      type: string
                    number:
                      format: int64
                      type: integer
                    run:
                      description: The uid of a MemberRun.
                      type: string
                    wave:
                      format: int64
                      nullable: true
                      type: integer
                  required:
                  - kind
                  - number
                  - run
                  type: object
                type: array
              total:
                default: 0
                description: How many members it has.
                format: int64
                type: integer
              tried:
                default: ""
                description: "For the controller: the version that members which join must take."
                type: string
              versions:
                default: []
                description: "For the controller: the versions that members may go to in this round."
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: FleetRollout
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: memberruns.funicular.dev
spec:
  group: funicular.dev
  names:
    categories:
    - funicular
    kind: MemberRun
    plural: memberruns
    singular: memberrun
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.member
      name: Member
      type: string
    - jsonPath: .status.record.state
      name: State
      type: string
    - jsonPath: .status.record.version
      name: From
      type: string
    - jsonPath: .status.record.target
      name: To
      type: string
    - jsonPath: .status.note
      name: Note
      type: string
    - jsonPath: .status.replica
      name: Replica
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: One member's part in one rollout.
        properties:
          spec:
            description: The controller makes one for each member of each rollout.
            properties:
              member:
                default: ""
                description: The FleetMember's name.
                type: string
              rollout:
                default: ""
                description: The FleetRollout's name.
                type: string
            type: object
          status:
            description: How far it is.
            nullable: true
            properties:
              conditions:
                default: []
                description: "`Ready`: it has arrived. `Progressing`: it is upgrading. `Degraded`: it has failed or is left out."
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      nullable: true
                      type: integer
                    reason:
                      type: string
                    status:
                      description: "`True` or `False`."
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              note:
                default: ""
                description: What it is busy with, or why it has not arrived.
                type: string
              record:
                description: Its `state`, `version`, `target`, `wave`, `began`, `ended`, `causes` and `plan`.
                x-kubernetes-preserve-unknown-fields: true
              replica:
                default: ""
                description: The replica that works on it, by its Lease.
                type: string
              retry:
                default: ""
                description: "For the controller: the rollout's `retry` at that time."
                type: string
              rolloutGeneration:
                default: 0
                description: "For the controller: the rollout's generation when the record was written."
                format: int64
                type: integer
              round:
                default: 0
                description: The rollout's round that the record is of.
                format: int64
                type: integer
              ticket:
                default: 0
                description: "For the controller: the last ticket that it has used or declined."
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: MemberRun
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: memberjournals.funicular.dev
spec:
  group: funicular.dev
  names:
    kind: MemberJournal
    plural: memberjournals
    singular: memberjournal
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.run
      name: Run
      type: string
    - jsonPath: .spec.replica
      name: Replica
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: What funicular has done to a member, written before it is done.
        properties:
          spec:
            description: The newest events of a cluster's last run, or one page of older ones.
            properties:
              cluster:
                default: ""
                description: The cluster's id.
                type: string
              earlier:
                default: 0
                description: How many events the run has before these.
                format: int64
                type: integer
              events:
                default: []
                description: Each as the line of JSON that `upgrade -o json` would print.
                items:
                  type: string
                type: array
              firstPages:
                default: []
                description: The first page of each of the last five runs.
                items:
                  format: int64
                  type: integer
                type: array
              pages:
                default: 0
                description: >-
                  How many pages there have been. Each is an object with this one's name and its
                  number, from 0.
                format: int64
                type: integer
              replica:
                default: ""
                description: The replica that alone may write, by its Lease.
                type: string
              run:
                default: ""
                description: The run's id.
                type: string
            type: object
        required:
        - spec
        title: MemberJournal
        type: object
    served: true
    storage: true
