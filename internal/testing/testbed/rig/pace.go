package rig

import (
	"flag"
	"os"
	"testing"
)

// Main is TestMain for a package whose tests mostly wait. It runs more of them at once than a
// small machine has cores, unless -parallel says otherwise.
func Main(m *testing.M) {
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	m.Run()
}

// OfSize skips a test that keeps the processors busy for long, unless it is asked for. The step
// size of .ci/run finds every test that calls it, and fails unless they all run.
func OfSize(t *testing.T) {
	t.Helper()
	if os.Getenv("SINKWORKER_TEST_SIZE") == "" {
		t.Skip("it is a test of size; set SINKWORKER_TEST_SIZE=1 to run it")
	}
}
