// Package deploytest runs, for tests, the deployment that deploy/ describes: real
// NATS servers from the files in deploy/nats, and real workers. All of it listens
// on free loopback ports and ends with the test.
package deploytest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/sinkworker/sinkworker/internal/testbed"
)

// Context ends with the test, or after far longer than any step needs.
func Context(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// Check ends the test on an error.
func Check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually returns once check has returned nil, and ends the test if it never does.
func Eventually(t *testing.T, check func() error) {
	t.Helper()
	Check(t, testbed.Poll(Context(t), check))
}

// FreeAddr returns a loopback host:port on which nothing listens.
func FreeAddr(t *testing.T) string {
	t.Helper()
	addr, err := testbed.FreeAddr()
	Check(t, err)
	return addr
}

// Path returns the absolute path of a file that is named from the module's root.
func Path(t *testing.T, name string) string {
	t.Helper()
	dir, err := os.Getwd()
	Check(t, err)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return filepath.Join(dir, name)
		}
	}
	t.Fatal("the test does not run inside the module")
	return ""
}

// Read returns the text of a file that is named from the module's root.
func Read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(Path(t, name))
	Check(t, err)
	return string(text)
}

// Start starts a process, whose output is shown if the test fails.
func Start(t *testing.T, command testbed.Command) *testbed.Process {
	t.Helper()
	process, err := testbed.Start(command)
	Check(t, err)
	t.Cleanup(func() {
		process.Kill()
		if t.Failed() {
			t.Logf("%s %q:\n%s", filepath.Base(command.Path), command.Args, process.Log())
		}
	})
	return process
}

// Get returns the body of a 200 response. Any other is an error.
func Get(url string) (string, error) {
	client := http.Client{Timeout: 5 * time.Second}
	resp, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", url, resp.Status, body)
	}
	return string(body), err
}

// AwaitServing returns once url answers 200, and ends the test if process exits first.
func AwaitServing(t *testing.T, process *testbed.Process, url string) {
	t.Helper()
	Eventually(t, func() error {
		if process.Exited() {
			t.Fatalf("the server of %s has exited", url)
		}
		_, err := Get(url)
		return err
	})
}
