package testbed

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// startDir lies inside the module even after a test has changed directory.
var startDir, _ = os.Getwd()

// WorkerBinary returns the path of a sinkworker built from the current source.
func WorkerBinary() (string, error) { return workerBinary() }

// BrokerBinary returns the path of the nats-server that go.mod names.
func BrokerBinary() (string, error) { return brokerBinary() }

var (
	workerBinary = sync.OnceValues(func() (string, error) {
		if err := dependOnSource(); err != nil {
			return "", err
		}
		return buildTool("github.com/sinkworker/sinkworker/cmd/sinkworker")
	})
	brokerBinary = sync.OnceValues(func() (string, error) {
		return buildTool("github.com/nats-io/nats-server/v2")
	})
)

// buildTool builds one of go.mod's tools. Go caches their executables, so only
// the first of many test binaries pays for the link.
func buildTool(pkg string) (string, error) {
	return runGo("tool", "-n", pkg)
}

// dependOnSource lists the worker's source folders. Go's test cache knows only
// what a test itself opened, and would otherwise replay a pass after the worker
// has changed.
func dependOnSource() error {
	goMod, err := runGo("env", "GOMOD")
	if err != nil {
		return err
	}
	module := os.DirFS(filepath.Dir(goMod))
	return fs.WalkDir(module, ".", func(path string, entry fs.DirEntry, err error) error {
		top, _, _ := strings.Cut(path, "/")
		switch top {
		case ".", "client", "cmd", "internal":
			return err
		}
		if entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
}

func runGo(args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command("go", args...)
	cmd.Dir = startDir
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s: %w\n%s", strings.Join(args, " "), err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
