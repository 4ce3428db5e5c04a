package backend

import "fmt"

const (
	// descriptorsEach is the most that one partition's storage work holds: its spool,
	// and a connection or else a file and its folder.
	descriptorsEach = 3
	// descriptorsBesides covers the rest of a worker: spools being appended to, spare
	// connections to the store, the broker, HTTP and the runtime.
	descriptorsBesides = 40
)

// FitConcurrency returns how many partitions may use storage at once: wanted, or as many
// as the process's limit on open files allows once others have their descriptors.
func FitConcurrency(wanted, others int) (int, error) {
	limit, reserved := descriptorLimit(), descriptorsBesides+others
	if limit < reserved+descriptorsEach {
		return 0, fmt.Errorf("this process may open %d files, and a worker needs at least %d, or %d for SINK_CONCURRENCY=%d; raise the limit, as with ulimit -n",
			limit, reserved+descriptorsEach, reserved+wanted*descriptorsEach, wanted)
	}
	return min(wanted, (limit-reserved)/descriptorsEach), nil
}
