package partition

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
)

// The files of a finalized partition.
const (
	PayloadFile  = "payload.jsonl"
	MetadataFile = "metadata.json"
)

// Path returns the partition's folder, relative to the store's root.
func (id ID) Path() string {
	if id.IsPlan() {
		return PlansDir + "/" + string(id.RunID)
	}
	parts := id.Parts()
	return joinPath(parts[:])
}

// Prefix returns what stands before PayloadFile and MetadataFile in the names of the partition's
// files. A plan's have other names, so that no search for partitions finds them.
func (id ID) Prefix() string {
	if id.IsPlan() {
		return id.Path() + "/plan."
	}
	return id.Path() + "/"
}

// Path returns the folder that holds every run of the key.
func (k Key) Path() string {
	parts := ID{Key: k}.Parts()
	return joinPath(parts[:Run])
}

// String returns the path.
func (id ID) String() string { return id.Path() }

// LogValue has logs show the path.
func (id ID) LogValue() slog.Value { return slog.StringValue(id.Path()) }

func joinPath(values []string) string {
	path := make([]byte, 0, 256)
	for d, value := range values {
		if d > 0 {
			path = append(path, '/')
		}
		path = append(append(path, labels[d]...), value...)
	}
	return string(path)
}

// labels are what stands before each dimension's value in a path.
var labels = func() (all Parts) {
	for d := Source + 1; d < dimensions; d++ {
		all[d] = d.String() + "="
	}
	return all
}()

// ParsePath is the inverse of ID.Path. It returns only valid IDs.
func ParsePath(path string) (ID, error) {
	prefix, err := ParsePrefix(path)
	if err != nil {
		return ID{}, err
	}
	for d, value := range prefix {
		if value == "" {
			return ID{}, fmt.Errorf("path %s stops before its %s; give a partition's whole folder", Quote(path), Dimension(d))
		}
	}
	return Parts(prefix).ID(), nil
}

// Selector picks the partitions that have the given values. An empty value
// matches any.
type Selector Parts

// ParsePrefix returns the selector for the leading segments of a path.
func ParsePrefix(prefix string) (Selector, error) {
	var s Selector
	if prefix == "" {
		return s, nil
	}
	segments := strings.Split(strings.TrimSuffix(prefix, "/"), "/")
	if len(segments) > len(s) {
		return s, fmt.Errorf("path %s goes below a partition's folder; end it at the run ID", Quote(prefix))
	}
	for i, segment := range segments {
		d := Dimension(i)
		value, ok := strings.CutPrefix(segment, labels[d])
		if !ok {
			return Selector{}, fmt.Errorf("path segment %s should start with %q", Quote(segment), labels[d])
		}
		if err := d.Validate(value); err != nil {
			return Selector{}, err
		}
		s[d] = value
	}
	return s, nil
}

// Validate reports the first value that no partition can have.
func (s Selector) Validate() error {
	for d, value := range s {
		if value == "" {
			continue
		}
		if err := Dimension(d).Validate(value); err != nil {
			return err
		}
	}
	return nil
}

// Matches reports whether s picks id.
func (s Selector) Matches(id ID) bool {
	for d, value := range id.Parts() {
		if s[d] != "" && s[d] != value {
			return false
		}
	}
	return true
}

// Dir returns the deepest folder that holds everything s picks.
func (s Selector) Dir() string {
	n := 0
	for n < len(s) && s[n] != "" {
		n++
	}
	return joinPath(s[:n])
}

// FlatPath names the partition in two levels, for files that are about it and lie outside its
// folder. One name could pass 255 bytes.
func (id ID) FlatPath() string {
	return id.Source + "." + id.CustomerID + "/" + id.QueryName + "." + id.LogicalDate + "." + string(id.RunID)
}

// ParseFlatPath is the inverse of ID.FlatPath. It reports whether the ID is valid.
func ParseFlatPath(path string) (ID, bool) {
	var parts Parts
	copy(parts[:], strings.SplitN(strings.Replace(path, "/", ".", 1), ".", len(parts)))
	if id := parts.ID(); id.ValidateStorable() == nil && id.FlatPath() == path {
		return id, true
	}
	return ID{}, false
}

// FlatDir returns the deepest folder that holds the FlatPath of everything s picks.
func (s Selector) FlatDir() string {
	switch {
	case !slices.Contains(s[:], ""):
		return Parts(s).ID().FlatPath()
	case s[Source] != "" && s[CustomerID] != "":
		return s[Source] + "." + s[CustomerID]
	}
	return ""
}
