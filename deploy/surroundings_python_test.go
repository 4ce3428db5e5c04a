//go:build external

package deploy_test

import (
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"testing"

	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

func TestThePythonClientInEachSurrounding(t *testing.T) { inEach(t, surroundings, pythonClient{}) }

func TestThePythonClientOnSlowLinks(t *testing.T) { inEach(t, slowLinks, pythonClient{}) }

// pythonClient needs a python3 in PATH that has the package's dependencies, nkeys included.
type pythonClient struct{}

func (p pythonClient) write(t *testing.T, what workload, env ...string) error {
	return p.run(t, env, "write", strconv.Itoa(what.writers), strconv.Itoa(what.rows), strconv.Itoa(what.noise))
}

func (p pythonClient) load(t *testing.T, env ...string) { rig.Check(t, p.run(t, env, "load")) }

func (pythonClient) run(t *testing.T, env []string, args ...string) error {
	python, err := exec.LookPath("python3") // It finds its packages by its own path.
	rig.Check(t, err)
	cmd := exec.CommandContext(rig.Context(t), python, append([]string{"-B", rig.Path(t, "python/tests/surroundings_driver.py")}, args...)...)
	cmd.Env = slices.Concat(env, []string{"PYTHONPATH=" + rig.Path(t, "python/src")})
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}
	return nil
}
