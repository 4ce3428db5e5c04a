package client_test

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/sinkworker/sinkworker"

var recordAPI = flag.String("record-api", "", "write the API of this `release` to testdata/api")

// Each file in testdata/api lists what a release exported, a fact to a line. To add one,
// run this test in a checkout of that release with -record-api.
func TestTheAPIOfEveryReleaseStillHolds(t *testing.T) {
	facts := listAPI(loadClient(t))
	if *recordAPI != "" {
		if err := os.WriteFile("testdata/api/"+*recordAPI+".txt", []byte(strings.Join(facts, "\n")+"\n"), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	releases, _ := filepath.Glob("testdata/api/*.txt")
	if len(releases) == 0 {
		t.Fatal("testdata/api lists no release")
	}
	for _, release := range releases {
		listing, err := os.ReadFile(release)
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(string(listing)) {
			if fact := strings.TrimSpace(line); !slices.Contains(facts, fact) {
				t.Errorf("removed or changed since %s: %s", release, fact)
			}
		}
	}
}

// loadClient reads the package's types from what the compiler made of it.
func loadClient(t *testing.T) *types.Package {
	t.Helper()
	pkg, err := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		file, err := exec.CommandContext(t.Context(), "go", "list", "-export", "-f", "{{.Export}}", path).Output()
		if err != nil {
			return nil, err
		}
		return os.Open(strings.TrimSpace(string(file)))
	}).Import(module + "/client")
	if err != nil {
		t.Fatal(err)
	}
	return pkg
}

// apiLister describes what a program can rely on. That takes in the internal types that
// it can reach, but not which package has them, nor the names of parameters.
type apiLister struct {
	facts []string
	// names has each of the module's types that has been met, and queue those not yet described.
	names map[*types.TypeName]string
	queue []*types.Named
}

func listAPI(pkg *types.Package) []string {
	l := apiLister{names: map[*types.TypeName]string{}}
	var exported []types.Object
	for _, name := range pkg.Scope().Names() {
		if object := pkg.Scope().Lookup(name); object.Exported() {
			exported = append(exported, object)
		}
	}
	for _, object := range exported {
		named, isNamed := types.Unalias(object.Type()).(*types.Named)
		if _, isType := object.(*types.TypeName); isType && isNamed {
			l.meet(named, object.Name())
		}
	}
	for _, object := range exported {
		switch object := object.(type) {
		case *types.Const:
			l.add("const %s %s = %s", object.Name(), l.spell(object.Type()), object.Val().ExactString())
		case *types.Var:
			l.add("var %s %s", object.Name(), l.spell(object.Type()))
		case *types.Func:
			l.add("func %s %s", object.Name(), l.spell(object.Type()))
		default:
			l.add("type %s", object.Name())
		}
	}
	for len(l.queue) > 0 {
		next := l.queue[0]
		l.queue = l.queue[1:]
		l.describe(next)
	}
	slices.Sort(l.facts)
	return l.facts
}

func (l *apiLister) add(format string, args ...any) {
	l.facts = append(l.facts, strings.TrimSpace(fmt.Sprintf(format, args...)))
}

// meet returns the name under which a type was first met.
func (l *apiLister) meet(t *types.Named, name string) string {
	if l.names[t.Obj()] == "" {
		l.names[t.Obj()] = name
		l.queue = append(l.queue, t)
	}
	return l.names[t.Obj()]
}

func (l *apiLister) describe(t *types.Named) {
	name := l.spell(t)
	if types.Comparable(t) {
		l.add("type %s is comparable", name)
	}
	if s, isStruct := t.Underlying().(*types.Struct); isStruct {
		for i := range s.NumFields() {
			switch field := s.Field(i); {
			case field.Exported() && field.Embedded():
				l.add("type %s embeds %s %s", name, l.spell(field.Type()), s.Tag(i))
			case field.Exported():
				l.add("field %s.%s %s %s", name, field.Name(), l.spell(field.Type()), s.Tag(i))
			}
		}
	} else {
		l.add("type %s is %s", name, l.spell(t.Underlying()))
	}
	for _, receiver := range []types.Type{t, types.NewPointer(t)} {
		for method := range types.NewMethodSet(receiver).Methods() {
			if method.Obj().Exported() {
				l.add("method (%s).%s %s", l.spell(receiver), method.Obj().Name(), l.spell(method.Type()))
			}
		}
	}
}

func (l *apiLister) spell(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		if pkg := t.Obj().Pkg(); pkg != nil && strings.HasPrefix(pkg.Path(), module) {
			return l.meet(t, "internal."+t.Obj().Name())
		}
	case *types.Pointer:
		return "*" + l.spell(t.Elem())
	case *types.Slice:
		return "[]" + l.spell(t.Elem())
	case *types.Signature:
		return fmt.Sprintf("func(%s) (%s)", l.spellAll(t.Params(), t.Variadic()), l.spellAll(t.Results(), false))
	}
	return types.TypeString(t, nil)
}

func (l *apiLister) spellAll(list *types.Tuple, variadic bool) string {
	var spelled []string
	for v := range list.Variables() {
		spelled = append(spelled, l.spell(v.Type()))
	}
	if last := len(spelled) - 1; variadic {
		spelled[last] = "..." + strings.TrimPrefix(spelled[last], "[]")
	}
	return strings.Join(spelled, ", ")
}
