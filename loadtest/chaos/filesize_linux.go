package chaos

import "golang.org/x/sys/unix"

// allowWrites says whether a process may write to files. It may always create empty ones.
func allowWrites(pid int, allowed bool) error {
	var limit unix.Rlimit
	if err := unix.Prlimit(pid, unix.RLIMIT_FSIZE, nil, &limit); err != nil {
		return err
	}
	limit.Cur = 0
	if allowed {
		limit.Cur = limit.Max
	}
	return unix.Prlimit(pid, unix.RLIMIT_FSIZE, &limit, nil)
}
