//go:build external

package examples_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sinkworker/sinkworker/internal/testing/testbed"
	"github.com/sinkworker/sinkworker/internal/testing/testbed/rig"
)

// flakyExtractor fails the first time that it is asked for customer 2.
const flakyExtractor = `#!/bin/bash
IFS='/=' read -r source _ customer _ query _ date _ run <<< "$1"
[ "$customer" = 2 ] && mkdir failed 2> /dev/null && exit 1
echo '{"clicks":1}' | sinkworker publish --source "$source" --customer-id "$customer" --query-name "$query" \
  --logical-date "$date" --run-id "$run" --api-version v16 --query-hash 9f2c
`

func TestTheShellPipelineRetriesWhatIsLackingAndAnAuditorGetsTheSameHead(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	w := r.StartWorker()
	const key = ",campaign_daily,2024-06-01\n"
	rig.Check(t, os.WriteFile(filepath.Join(r.Dir, "keys.csv"), []byte("source,customer_id,query_name,logical_date\ngoogle_ads,1"+key+"google_ads,2"+key), 0o600))
	rig.Check(t, os.WriteFile(filepath.Join(r.Dir, "extract"), []byte(flakyExtractor), 0o700))
	env := append(r.Broker.Env(testbed.WorkerUser), "PATIENCE=1ms")
	if output := readBlocks(t, "docs/4-orchestrate-a-night.md", 2)[0].run(t, r.Dir, env...); !strings.Contains(output, "is complete after 2 tries") {
		t.Fatalf("the script printed %s", output)
	}

	rig.Check(t, w.Stop(rig.Context(t)))
	audit := readBlocks(t, "docs/7-audit-and-delete.md", 4)
	audit[0].run(t, r.Dir)
	if got, want := audit[1].run(t, r.Root()), r.Sinkworker("ledger", "head"); got != want {
		t.Errorf("stock tools give the head %s, want %s", got, want)
	}
	if listed := audit[2].run(t, r.Dir, env...); !strings.Contains(listed, "the latest run") {
		t.Errorf("prune lists %s", listed)
	}
}

func TestTheFirstGuideStoresARowAndReadsItBack(t *testing.T) {
	t.Parallel()
	r := rig.New(t, rig.Options{})
	r.StartWorker()
	output := readBlocks(t, "docs/1-try-it.md", 2)[1].run(t, r.Dir, r.Broker.Env(testbed.WorkerUser)...)
	if !strings.Contains(output, `{"campaign_name":"Brand","clicks":120}`) || !strings.Contains(output, "finalized") {
		t.Errorf("the commands printed %s", output)
	}
}
