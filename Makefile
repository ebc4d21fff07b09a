# Each target first installs what it needs and this machine lacks. Labs need root, so sudo is used.

TARGET := $(or $(CARGO_TARGET_DIR),target)
# Cargo builds as the user, and runs what it built as root.
AS_ROOT := --config 'target."cfg(unix)".runner=["$(CURDIR)/scripts/as-root"]'
# Left out of `test`, unless FILTER names it.
SLOW := page:: real_keystone:: real_neutron:: real_placement:: crowded_node:: outages::a_switch_that_stops notifications::a_listener
SLOW += cost::slow:: store::mysql store::galera galera::writers chaos::replicated
SLOW += userspace::an_unfinished strangers::exhaustive flooding::both_watchers
SLOW += gateways::outside_neighbours_are_kept outages::a_jump trust::certificates::certificates_from
SLOW += differential::requests::slow::
SLOW += doctor::faults:: doctor::an_agent_outlives
SEEDS := 1-10
# The last release, which a running cloud must be able to upgrade from.
RELEASE := bc9cca9
BENCHES := ports failover migration recovery switchover fairness neutron ovn datapath scale

.PHONY: help demo test test-kernel test-ovs test-host test-tempest test-schemathesis test-cloud test-install test-upgrade test-flows test-full bench fuzz lint reference deb
.NOTPARALLEL:

help:
	@echo 'make demo         start a three-node lab with guests, a router, a floating IP and a security group'
	@echo 'make test         run the tests, with real switches and packets (FILTER=dhcp picks some)'
	@echo 'make test-kernel  run the packet tests on the kernel datapath, emulated if need be'
	@echo 'make test-ovs     run the packet tests on the Open vSwitch of newer releases of Debian'
	@echo 'make test-host    install the .deb by the manual on emulated hosts, carry guests, and reboot'
	@echo 'make test-tempest run the API tests of OpenStack, behind a real Keystone'
	@echo 'make test-schemathesis  send requests made from the OpenAPI document, and fail on any 5xx'
	@echo 'make test-cloud   boot and migrate guests under a real Nova, set up by the manual (FILTER=resize picks some)'
	@echo 'make test-install run the demo as installed from the .deb, and by cargo install'
	@echo 'make test-upgrade upgrade a running cloud from the last release, and restore its backup'
	@echo 'make test-flows   compare all flows with those of an earlier commit (COMMIT=HEAD~5; the default is HEAD)'
	@echo 'make test-full    all of the tests, the slow ones too, with lint and bench'
	@echo 'make bench        measure the release build against its targets (FILTER=scale picks one)'
	@echo 'make fuzz         fuzz each parser for ten minutes (DURATION=60 FILTER=policy for less)'
	@echo 'make lint         check formatting, clippy, eslint, tsc, flake8 and shellcheck'
	@echo 'make reference    write the generated pages of the manual'
	@echo 'make deb          build a Debian package in $(TARGET)/debian'

demo:
	@scripts/install-packages lab
	cargo build --release
	@scripts/as-root scripts/demo $(TARGET)/release/deuteron

test:
	@scripts/install-packages lab test
	@scripts/install-openstack-client
	@scripts/install-os-vif
	cargo build --workspace
	cargo test --workspace --no-fail-fast $(AS_ROOT) -- $(or $(FILTER),$(SLOW:%=--skip %))

test-kernel:
	@scripts/install-packages lab test
	scripts/kernel-vm $(FILTER)

test-ovs:
	@scripts/install-packages lab test
	for suite in $(or $(SUITES),trixie sid); do scripts/newer-ovs $$suite $(FILTER) || exit; done

test-host: deb
	@scripts/install-packages lab host
	scripts/as-root scripts/test-host $(TARGET)/debian/deuteron_*.deb

test-tempest:
	@scripts/install-packages lab test
	@scripts/tempest install
	cargo build --release
	scripts/as-root scripts/tempest run $(TARGET)/release/deuteron '$(FILTER)'

test-schemathesis:
	@scripts/install-packages lab test
	@scripts/schemathesis install
	cargo build --release
	scripts/as-root scripts/schemathesis run $(TARGET)/release/deuteron '$(FILTER)'

test-cloud:
	@scripts/install-packages cloud
	@scripts/as-root scripts/cloud install
	cargo build --release
	scripts/as-root scripts/cloud run $(TARGET)/release/deuteron '$(FILTER)'

test-install: deb
	@scripts/install-packages lab units
	scripts/test-install deb $(TARGET)/debian/deuteron_*.deb
	scripts/test-install cargo

test-upgrade:
	$(call test-from,$(RELEASE),upgrade::release)

test-flows:
	$(call test-from,$(or $(COMMIT),HEAD),upgrade::flows)

# Runs the tests $(2) on a cloud that the commit $(1) has made.
define test-from
@scripts/install-packages lab test
cargo build --workspace
old=$$(scripts/build-commit $(1)) && \
	DEUTERON_OLD_BIN=$$old cargo test --workspace --test e2e $(AS_ROOT) -- --ignored --nocapture $(2)
endef

test-full: lint test test-upgrade test-kernel test-ovs test-host test-install test-tempest test-schemathesis test-cloud
	@scripts/keystone install
	@scripts/placement install
	@scripts/install-packages broker
	@scripts/install-listener
	@scripts/install-packages page browser
	@scripts/install-page-tools
	@scripts/neutron install
	@scripts/install-packages galera
	@scripts/install-mysql
	@scripts/install-packages valgrind
	$(MAKE) test FILTER='$(SLOW)'
	DEUTERON_SEEDS=$(SEEDS) DEUTERON_LIVE_TRACES=100 $(MAKE) test FILTER=differential::the_switches
	DEUTERON_SEEDS=1-300 $(MAKE) test FILTER=differential::every_seed
	DEUTERON_SEEDS=$(SEEDS) DEUTERON_ROUNDS=1 $(MAKE) test-kernel FILTER=differential::the_switches
	$(MAKE) bench

bench:
	@scripts/install-packages lab test ovn
	@scripts/keystone install
	@scripts/neutron install
	cargo build --release
# The kernel maps in more of a program that was just written than of one read from disk, which would count as memory.
	sync $(TARGET)/release/deuteron
	dd if=$(TARGET)/release/deuteron iflag=nocache count=0 status=none
	cargo bench --workspace --no-fail-fast $(addprefix --bench ,$(or $(FILTER),$(BENCHES))) $(AS_ROOT)

fuzz:
	@scripts/install-packages fuzz
	scripts/fuzz $(or $(DURATION),600) $(FILTER)

reference:
	cargo run --bin deuteron -- reference docs/reference
	DEUTERON_BLESS=1 cargo test --workspace --test compiler reference::

deb:
	@scripts/install-packages deb
	cargo build --release
	rm -f $(TARGET)/debian/deuteron_*.deb
	scripts/build-deb $(TARGET)/release/deuteron $(TARGET)/debian

lint:
	@scripts/install-packages lint page
	@scripts/install-page-tools
	cargo fmt --all --check
	rustfmt --edition 2024 --check fuzz/fuzz_targets/*.rs
	cargo clippy --workspace --all-targets -- -D warnings
	npm --prefix page run --silent lint
	flake8 --max-line-length 110 tests
	shellcheck -x .ci/run lab/src/*.sh tests/host/*.sh packaging/debian/p* tests/cloud/setup/*.sh tests/cloud/guest/* \
		$$(grep -l '^#!.*sh$$' scripts/*)
