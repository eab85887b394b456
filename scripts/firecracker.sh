# shellcheck shell=bash
# What the VM tests and the benchmarks share. They source it at the repository's root, with $programs set to their folder.
root=$PWD/scripts/as-root.sh
export PATH=$programs:$PATH:$PWD/.cache/firecracker

have_firecracker() {
	{ command -v firecracker && command -v jailer; } >/dev/null || firebreak setup --dir .cache/firecracker
}

firecracker_boots_here() {
	"$root" firebreak doctor --backend firecracker >/dev/null 2>&1
}

# in_lab FILE... -- COMMAND runs a shell command in a lab host that has Firebreak and Firecracker too.
in_lab() {
	"$root" labhost "$programs"/{firebreak,firebreak-agent} "$(command -v firecracker)" "$(command -v jailer)" "$@"
}
