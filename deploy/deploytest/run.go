package deploytest

import (
	"os/exec"
	"testing"
)

// Run runs a program from PATH in dir, and returns its output. It ends the test if
// the program is missing or fails.
func Run(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(Context(t), program, args...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}
