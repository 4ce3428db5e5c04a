package layers

import (
	"go/build"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// forAll is what every package may import, unless outOfReach says otherwise.
const forAll = "iterate partition retry sched"

// mayImport has every package of the product, and what else it may import of the module and of
// the libraries. A package below internal/ is named without that.
var mayImport = map[string]string{
	"cmd/sinkworker":       "broker claim client config daemon deadletter demo events intake ledger ledger/audit loaders ops plan query sink sink/backend status telemetry upgrade webui COBRA NATS",
	"client":               "broker codec config events jsonl loaders plan query sink sink/backend sink/s3 NATS",
	"client/clienttest":    "broker broker/embedded client config daemon",
	"broker":               "events lease NATS",
	"broker/embedded":      "NATS",
	"claim":                "broker history sink sink/store",
	"codec":                "",
	"config":               "broker codec sink sink/backend sink/s3 sink/spool",
	"consumer":             "broker consumer/assembler consumer/assembly consumer/dependency consumer/dispatch consumer/instruments events history lease parking sink sink/store",
	"consumer/assembler":   "codec consumer/assembly consumer/dependency consumer/instruments events jsonl parking sink sink/store",
	"consumer/assembly":    "events",
	"consumer/dependency":  "",
	"consumer/dispatch":    "consumer/assembly events",
	"consumer/instruments": "events",
	"daemon":               "broker broker/embedded claim config consumer deadletter history ledger loaders plan sink sink/backend telemetry upgrade HTTP",
	"deadletter":           "broker codec events sink sink/endings sink/store NATS",
	"demo":                 "broker broker/embedded client config daemon events plan query sink/backend",
	"events":               "codec jsonl",
	"history":              "events parking sink/endings sink/store",
	"intake":               "client codec intake/rowfile jsonl plan query sink sink/filesystem",
	"intake/rowfile":       "codec jsonl",
	"iterate":              "",
	"jsonl":                "",
	"lease":                "",
	"ledger":               "codec events sink sink/endings sink/store",
	"ledger/audit":         "events ledger parking plan query sink sink/store",
	"loaders":              "broker claim events ledger sink sink/store NATS",
	"ops":                  "broker claim deadletter events history ledger loaders parking plan query sink sink/store status upgrade NATS",
	"parking":              "codec events sink/store",
	"partition":            "jsonl",
	"plan":                 "events ledger sink sink/store",
	"query":                "broker claim deadletter events ledger parking plan sink sink/endings sink/store NATS",
	"retry":                "",
	"sched":                "",
	"sink":                 "codec events jsonl sink/endings sink/spool sink/store",
	"sink/backend":         "sink sink/filesystem sink/s3 sink/spool sink/store",
	"sink/endings":         "sink/store",
	"sink/filesystem":      "sink/store",
	"sink/memory":          "sink/spool sink/store",
	"sink/s3":              "sink/store AWS HTTP",
	"sink/sinktest":        "codec jsonl sink sink/memory sink/spool sink/store",
	"sink/spool":           "sink/store",
	"sink/store":           "",
	"status":               "broker claim deadletter events lease loaders parking plan query sink",
	"telemetry":            "HTTP",
	"upgrade":              "broker lease sink NATS",
	"webui":                "claim deadletter events jsonl loaders ops plan query sink status HTTP",
}

// libraries are those that would tie a package to a broker, a store or an interface.
var libraries = map[string]string{"github.com/nats-io": "NATS", "github.com/aws": "AWS", "github.com/spf13": "COBRA", "net/http": "HTTP"}

// outOfReach is what a package must not depend on even through others, with all that lies below it.
var outOfReach = map[string]string{
	"client":             "ops status intake ledger/audit daemon demo webui consumer COBRA",
	"consumer/assembler": "broker NATS consumer/dispatch lease",
	"consumer/assembly":  "broker NATS sink sched",
	"consumer/dispatch":  "broker NATS sink sched lease consumer/assembler",
	"daemon":             "intake ops ledger/audit webui demo COBRA",
	"demo":               "COBRA",
	"intake":             "consumer ops daemon COBRA",
	"intake/rowfile":     "broker NATS sink",
	"jsonl":              "partition",
	"lease":              "broker NATS",
	"ledger":             "broker NATS query",
	"loaders":            "telemetry consumer ops status COBRA",
	"ops":                "telemetry consumer COBRA",
	"plan":               "broker NATS query",
	"query":              "telemetry consumer ops loaders status ledger/audit webui COBRA",
	"retry":              "broker NATS sink consumer",
	"sink":               "broker NATS sink/filesystem sink/s3 sink/backend AWS",
	"status":             "telemetry consumer ops webui COBRA",
	"testing/model":      "consumer sink broker",
}

func TestEachPackageImportsOnlyWhatItMay(t *testing.T) {
	graph := readImports(t)
	for name, imports := range graph {
		allowed, listed := mayImport[name]
		if isWithin(name, "testing") {
			continue
		} else if !listed {
			t.Errorf("the table does not say what %s may import", name)
		}
		for _, imported := range imports {
			if isWithin(imported, "testing") || !slices.Contains(strings.Fields(forAll+" "+allowed), imported) {
				t.Errorf("%s imports %s", name, imported)
			}
		}
	}
	for name := range mayImport {
		if _, exists := graph[name]; !exists {
			t.Errorf("there is no package %s", name)
		}
	}
}

func TestNoPackageReachesWhatItMustNot(t *testing.T) {
	graph := readImports(t)
	for name, forbidden := range outOfReach {
		if _, exists := graph[name]; !exists {
			t.Errorf("there is no package %s", name)
		}
		seen := map[string]bool{}
		for queue := []string{name}; len(queue) > 0; queue = queue[1:] {
			for _, imported := range graph[queue[0]] {
				if slices.ContainsFunc(strings.Fields(forbidden), func(root string) bool { return isWithin(imported, root) }) {
					t.Errorf("%s depends on %s, which %s imports", name, imported, queue[0])
				} else if !seen[imported] {
					seen[imported], queue = true, append(queue, imported)
				}
			}
		}
	}
}

func isWithin(name, root string) bool { return name == root || strings.HasPrefix(name, root+"/") }

// readImports returns what each package imports of the module and of the libraries, without its tests.
func readImports(t *testing.T) map[string][]string {
	const root, module = "../../../", "github.com/sinkworker/sinkworker/"
	graph := map[string][]string{}
	visit := func(dir string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		if entry.Name() == "testdata" {
			return fs.SkipDir
		}
		pkg, err := build.ImportDir(dir, 0)
		if len(pkg.GoFiles) == 0 {
			return nil
		}
		var imports []string
		for _, imported := range pkg.Imports {
			if own, ok := strings.CutPrefix(imported, module); ok {
				imports = append(imports, strings.TrimPrefix(own, "internal/"))
			}
			for prefix, library := range libraries {
				if isWithin(imported, prefix) {
					imports = append(imports, library)
				}
			}
		}
		graph[strings.TrimPrefix(strings.TrimPrefix(filepath.ToSlash(dir), root), "internal/")] = imports
		return err
	}
	for _, top := range []string{"client", "cmd", "internal"} {
		if err := filepath.WalkDir(root+top, visit); err != nil {
			t.Fatal(err)
		}
	}
	return graph
}
