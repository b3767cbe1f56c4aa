openapi: 3.0.3
info:
  title: thimble-vmm control API
  version: 1.16.0
  description: >-
    Served on the Unix socket that --api-sock names. The version is that of Firecracker's API, whose
    dialect this is; x-thimble marks what Thimble adds. A null counts as a field left out. A request
    that fails changes nothing.
servers:
  - url: http://localhost

# x-when says whether an operation is for before the guest starts, for after, or for any time.
paths:
  /:
    get:
      operationId: getInstance
      summary: The guest's name and state
      x-when: any
      responses:
        "200":
          description: The instance
          content: {application/json: {schema: {$ref: "#/components/schemas/Instance"}}}
        default: &fault {$ref: "#/components/responses/Fault"}
  /version:
    get:
      operationId: getVersion
      summary: The versions of the API and of the monitor
      x-when: any
      responses:
        "200":
          description: The versions
          content: {application/json: {schema: {$ref: "#/components/schemas/Version"}}}
        default: *fault
  /vm/config:
    get:
      operationId: getConfig
      summary: The whole configuration, in the form that --config-file reads
      x-when: any
      responses:
        "200":
          description: The configuration
          content: {application/json: {schema: {$ref: "#/components/schemas/Config"}}}
        default: *fault
  /machine-config:
    get:
      operationId: getMachine
      summary: The CPUs and the memory
      x-when: any
      responses:
        "200":
          description: The machine
          content: {application/json: {schema: {$ref: "#/components/schemas/Machine"}}}
        default: *fault
    put:
      operationId: putMachine
      summary: Set the CPUs and the memory; a field left out takes its default
      x-when: before
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Machine"}
            example: {vcpu_count: 2, mem_size_mib: 256}
      responses: &done
        "204": {description: Done}
        default: *fault
    patch:
      operationId: patchMachine
      summary: Change the fields that are given
      x-when: before
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/MachineChange"}
            example: {mem_size_mib: 128}
      responses: *done
  /boot-source:
    put:
      operationId: putBootSource
      summary: Choose the kernel, in place of Thimble's own
      x-when: before
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/BootSource"}
            example: {kernel_image_path: vmlinux, boot_args: init=/bin/sh}
      responses: *done
  /drives/{drive_id}:
    parameters:
      - {name: drive_id, in: path, required: true, schema: {$ref: "#/components/schemas/Id"}, example: root}
    put:
      operationId: putDrive
      summary: Add a drive, or replace the one with this id; at most 24
      x-when: before
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Drive"}
            example: {path_on_host: root.img, is_root_device: true}
      responses: *done
    patch:
      operationId: patchDrive
      summary: Swap the drive's file or change its limits
      x-when: after
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/DriveChange"}
            example: {path_on_host: other.img}
      responses: *done
  /network-interfaces/{iface_id}:
    parameters:
      - {name: iface_id, in: path, required: true, schema: {$ref: "#/components/schemas/Id"}, example: eth0}
    put:
      operationId: putInterface
      summary: Add an interface, or replace the one with this id; at most 8
      x-when: before
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Interface"}
            example: {host_dev_name: example0, egress: {sources: [192.0.2.2], allow: ["192.0.2.1:443"]}}
      responses: *done
    patch:
      operationId: patchInterface
      summary: Change the interface's limits
      x-when: after
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/InterfaceChange"}
            example: {tx_rate_limiter: {bandwidth: {size: 1000000, refill_time: 100}}}
      responses: *done
  /vsock:
    put:
      operationId: putVsock
      summary: Add the vsock device
      x-when: before
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Vsock"}
            example: {guest_cid: 3, uds_path: vsock.sock}
      responses: *done
  /console:
    put:
      operationId: putConsole
      summary: Say where the console leads
      x-when: before
      x-thimble: true
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Console"}
            example: {backend: file, path: console.log}
      responses: *done
  /logger:
    put:
      operationId: putLogger
      summary: Set up the log; a field left out stays as it is
      x-when: before
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Logger"}
            example: {log_path: monitor.log, level: Info}
      responses: *done
  /metrics:
    put:
      operationId: putMetrics
      summary: Say where metrics go
      x-when: before
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Metrics"}
            example: {metrics_path: metrics.jsonl}
      responses: *done
  /actions:
    put:
      operationId: putAction
      summary: Start the guest; or, once it runs, write metrics or ask it to shut down
      x-when: any
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Action"}
            example: {action_type: InstanceStart}
      responses: *done
  /vm:
    patch:
      operationId: patchState
      summary: Pause or resume; doing either twice is harmless
      x-when: after
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/State"}
            example: {state: Paused}
      responses: *done
  /snapshot/create:
    put:
      operationId: createSnapshot
      summary: Save a paused guest
      x-when: after
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/SnapshotCreate"}
            example: {snapshot_dir: snapshot}
      responses: *done
  /snapshot/load:
    put:
      operationId: loadSnapshot
      summary: Restore a guest, in place of booting one
      x-when: before
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/SnapshotLoad"}
            example: {snapshot_dir: snapshot, resume_vm: true}
      responses: *done
  /memory:
    put:
      operationId: useMemory
      summary: List, copy or discard the memory of a guest that runs
      x-when: after
      x-thimble: true
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/MemoryAction"}
            example: {action: Copy, path: pages, ranges: [0, 4096]}
      responses: *done

components:
  responses:
    Fault:
      description: >-
        400 for a request that cannot be carried out. Then the connection also closes: 408 for one
        that takes over 10 seconds to arrive, 411 for a chunked body, 413 for a body over 51,200
        bytes, 431 for headers over 8,192 bytes, 503 for a connection beyond 32.
      content:
        application/json:
          schema:
            type: object
            required: [fault_message]
            properties:
              fault_message: {type: string, description: The cause and the cure}

  schemas:
    Id: {type: string, pattern: "^[A-Za-z0-9_.-]*$", maxLength: 64}
    Path: {type: string, maxLength: 4095, description: "On the host, from the monitor's directory"}

    Instance:
      type: object
      required: [id, state, vmm_version, app_name]
      properties:
        id: &id {$ref: "#/components/schemas/Id"}
        state: {type: string, enum: [Not started, Running, Paused]}
        vmm_version: {type: string, description: Thimble's version}
        app_name: {type: string, enum: [Thimble]}
    Version:
      type: object
      required: [firecracker_version, thimble_version]
      properties:
        firecracker_version: {type: string, description: The version of the API}
        thimble_version: {type: string, x-thimble: true}

    MachineChange:
      type: object
      properties: &machine
        vcpu_count: {type: integer, minimum: 1, maximum: 32}
        mem_size_mib: {type: integer, minimum: 1, maximum: 1048576}
        mem_size_bytes:
          {type: integer, format: int64, minimum: 1048576, maximum: 1099511627776, x-thimble: true,
           description: "A finer size, rounded up to a page, which overrides mem_size_mib"}
        smt: {type: boolean, description: "Two vCPUs to a core; vcpu_count is then 1 or even"}
        ht_enabled: {type: boolean, deprecated: true, description: An older name of smt}
        cpu_template:
          {type: string, enum: [host, x86-64-v2, x86-64-v3, C3, T2, T2S, T2CL, T2A, None],
           description: "The CPU's features. None and host both mean the host's, and read back as no field"}
        track_dirty_pages: {type: boolean, description: Makes diff snapshots possible}
        huge_pages:
          {type: string, enum: [None, Transparent, 2M],
           description: "2M takes reserved pages; the other two both use transparent ones"}
    Machine:
      type: object
      required: [vcpu_count, mem_size_mib]
      properties: *machine

    BootSource:
      type: object
      description: Without a kernel_image_path, Thimble's own kernel boots.
      properties:
        kernel_image_path: &path {$ref: "#/components/schemas/Path"}
        initrd_path: *path
        boot_args: {type: string, maxLength: 4095}
        tables: {type: string, enum: [auto, dt, acpi], x-thimble: true}
        early_console: {type: boolean, x-thimble: true}

    Bucket:
      type: object
      description: size tokens come back every refill_time. If either is 0 there is no limit.
      required: [size, refill_time]
      properties:
        size: {type: integer, format: int64, minimum: 0}
        refill_time: {type: integer, format: int64, minimum: 0, description: In milliseconds}
        one_time_burst: {type: integer, format: int64, minimum: 0, description: Tokens to spend first}
    RateLimiter:
      type: object
      description: In a PATCH, a bucket that is left out stays as it is.
      properties:
        bandwidth: {$ref: "#/components/schemas/Bucket"}
        ops: {$ref: "#/components/schemas/Bucket"}

    Drive:
      type: object
      required: [path_on_host]
      properties:
        drive_id: *id
        path_on_host: *path
        is_root_device: {type: boolean, description: "Makes it the first disk, and gives root="}
        partuuid: {type: string, maxLength: 64, description: "Of the root drive, for root=PARTUUID="}
        is_read_only: {type: boolean}
        cache_type:
          {type: string, enum: [Writeback, Unsafe], default: Writeback,
           description: With Unsafe the guest cannot flush}
        io_engine:
          {type: string, enum: [Auto, Async, io_uring, Sync], default: Auto,
           description: Async is io_uring. Auto uses it where the host allows it}
        rate_limiter: &limiter {$ref: "#/components/schemas/RateLimiter"}
        direct: {type: boolean, x-thimble: true, description: Bypass the host's page cache}
        raw: &raw {type: boolean, x-thimble: true, description: Use it even if it looks like qcow2}
        serial: {type: string, maxLength: 20, x-thimble: true}
    DriveChange:
      type: object
      properties:
        drive_id: *id
        path_on_host: *path
        raw: *raw
        rate_limiter: *limiter

    Interface:
      type: object
      description: Give exactly one of host_dev_name, tap_fd and passt_socket.
      properties:
        iface_id: *id
        host_dev_name: &tap {type: string, maxLength: 15, description: A tap}
        tap_fd: {type: integer, minimum: 0, x-thimble: true, description: An inherited tap}
        passt_socket: {type: string, x-thimble: true}
        guest_mac: {type: string, description: By default a random one}
        rx_rate_limiter: *limiter
        tx_rate_limiter: *limiter
        egress:
          type: object
          x-thimble: true
          description: If this is there, the guest can send only what it allows.
          properties:
            allow: {type: array, maxItems: 64, items: {type: string}, description: "CIDR[:PORTS] or public[:PORTS]"}
            sources: {type: array, maxItems: 4, items: {type: string}, description: "The guest's own addresses, which allow needs"}
    InterfaceChange:
      type: object
      properties:
        iface_id: *id
        rx_rate_limiter: *limiter
        tx_rate_limiter: *limiter

    Vsock:
      type: object
      required: [uds_path]
      properties:
        uds_path: *path
        guest_cid: {type: integer, format: int64, minimum: 3, maximum: 4294967294, default: 3}
        vsock_id: {type: string, maxLength: 64, deprecated: true}
    Console:
      type: object
      required: [backend]
      properties:
        backend: {type: string, enum: [stdio, "off", file, socket]}
        path: *path
    Logger:
      type: object
      properties:
        log_path: *path
        level: {type: string, enum: ["Off", Error, Warning, Warn, Info, Debug, Trace]}
        show_level: {type: boolean}
        show_log_origin: {type: boolean, description: Answered by a warning in the log}
    Metrics:
      type: object
      required: [metrics_path]
      properties:
        metrics_path: *path
        emit_id: {type: boolean, description: Put the guest's id in every line}
        properties: {type: object, description: "Put in every line; at most 1,023 bytes"}

    Action:
      type: object
      required: [action_type]
      properties:
        action_type: {type: string, enum: [InstanceStart, FlushMetrics, SendCtrlAltDel]}
    State:
      type: object
      required: [state]
      properties:
        state: {type: string, enum: [Paused, Resumed]}

    SnapshotCreate:
      type: object
      description: Give snapshot_dir, or else both other paths.
      properties:
        snapshot_dir: &directory
          {type: string, x-thimble: true, description: A directory with the files state and memory}
        snapshot_path: *path
        mem_file_path: *path
        snapshot_type: {type: string, enum: [Full, Diff], default: Full}
        transient:
          {type: boolean, x-thimble: true, description: "Sync nothing, and let no diff build on it"}
    MemoryAction:
      type: object
      required: [action]
      properties:
        action: {type: string, enum: [ListUsed, ListDirty, Copy, Mirror, SaveState, Discard]}
        path: *path
        ranges:
          type: array
          maxItems: 1024
          items: {type: integer, minimum: 0}
          description: In turn a start and a length, in bytes
        hold_disks: {type: boolean, description: "With ListDirty: writable disks stand still"}
        slow_percent:
          {type: integer, minimum: 0, maximum: 99, description: "With ListDirty: how much vCPUs rest"}
    SnapshotLoad:
      type: object
      description: Give snapshot_dir, or else snapshot_path and one of mem_backend and mem_file_path.
      properties:
        snapshot_dir: *directory
        snapshot_path: *path
        mem_file_path: *path
        mem_backend:
          type: object
          required: [backend_type, backend_path]
          properties:
            backend_type: {type: string, enum: [File, Uffd], description: With Uffd the path is a page fault handler's socket}
            backend_path: *path
        track_dirty_pages: {type: boolean}
        enable_diff_snapshots: {type: boolean, deprecated: true, description: The same}
        resume_vm: {type: boolean, description: Without it the guest is left paused}
        clock_realtime: {type: boolean, description: Advance the guest's clock to the present}
        huge_pages: {type: string, enum: [Snapshot, None, Transparent], description: All mean the same}
        network_overrides:
          type: array
          maxItems: 8
          items:
            type: object
            required: [iface_id, host_dev_name]
            properties:
              iface_id: *id
              host_dev_name: *tap
        vsock_override:
          type: object
          required: [uds_path]
          properties:
            uds_path: *path

    Config:
      type: object
      description: A file may also have a section "restore", which is a SnapshotLoad.
      properties:
        boot-source: {$ref: "#/components/schemas/BootSource"}
        machine-config: {$ref: "#/components/schemas/Machine"}
        drives: {type: array, items: {$ref: "#/components/schemas/Drive"}}
        network-interfaces: {type: array, items: {$ref: "#/components/schemas/Interface"}}
        vsock: {$ref: "#/components/schemas/Vsock"}
        console: {$ref: "#/components/schemas/Console"}
        logger: {$ref: "#/components/schemas/Logger"}
        metrics: {$ref: "#/components/schemas/Metrics"}
        jail:
          type: object
          x-thimble: true
          properties:
            mode: {type: string, enum: [auto, strict]}
            uid: {type: integer, format: int64}
            gid: {type: integer, format: int64}
            netns: *path
            cgroup: *path
            allow_dirs: {type: array, maxItems: 16, items: *path}
        monitor:
          type: object
          x-thimble: true
          properties:
            id: *id
            timeout_ms: {type: integer, format: int64}
            api_socket: *path
            events_path: *path
            prefault_path: *path
            annotation: {type: object, writeOnly: true, description: For the start event}
            start_time_us: {type: integer, format: int64, description: From Firecracker's jailer}
            start_time_cpu_us: {type: integer, format: int64}
            parent_cpu_time_us: {type: integer, format: int64}
