package sink

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sinkworker/sinkworker/internal/partition"
	"github.com/sinkworker/sinkworker/internal/sink/store"
)

// This file names what is staged, and works out from names alone which segments
// hold a partition's rows. docs/storage.md describes the format.

const (
	stagingRoot = "_staging"
	// abortsRoot remembers aborts after their staging is deleted, so that a
	// segment that a frozen writer delivers later still counts for nothing.
	abortsRoot = store.PrivateDir + "/aborts"

	segmentSuffix = ".segment"
	abortSuffix   = ".abort"
	// damagedSuffix, added to a segment's name, names an empty file that
	// marks it as damaged.
	damagedSuffix = ".damaged"
)

// folderName is the partition's folder below stagingRoot and abortsRoot. It has
// two levels because one name could pass 255 bytes.
func folderName(id partition.ID) string {
	return id.Source + "." + id.CustomerID + "/" + id.QueryName + "." + id.LogicalDate + "." + string(id.RunID)
}

func stagingDir(id partition.ID) string { return stagingRoot + "/" + folderName(id) }
func abortsDir(id partition.ID) string  { return abortsRoot + "/" + folderName(id) }

func parseStagingDir(dir string) (partition.ID, bool) {
	var parts partition.Parts
	name := strings.Replace(strings.TrimPrefix(dir, stagingRoot+"/"), "/", ".", 1)
	copy(parts[:], strings.SplitN(name, ".", len(parts)))
	id := parts.ID()
	return id, id.Validate() == nil && stagingDir(id) == dir
}

// segment is one checkpoint of a writer: the payload's bytes from start to end,
// and the writer's state once it had them.
type segment struct {
	position   uint64
	attempt    int64
	start, end int64
	rows       int64 // in the payload up to end
}

func (s segment) name() string {
	return fmt.Sprintf("%020d_%d_%d_%d_%d%s", s.position, s.attempt, s.start, s.end, s.rows, segmentSuffix)
}

func abortName(position uint64) string { return fmt.Sprintf("%020d%s", position, abortSuffix) }

var (
	// laterName is kept for the files of later formats. Any other unknown name is a
	// stray, such as a backup copy or .DS_Store.
	laterName   = regexp.MustCompile(`^\d{20}_v\d+\.`)
	segmentName = regexp.MustCompile(`^(\d{20})_(\d{1,18})_(\d{1,18})_(\d{1,18})_(\d{1,18})\.segment(\.damaged)?$`)
)

// staging is what one listing showed of a partition's staged files.
type staging struct {
	files []stagedFile
	// strays are the names of files that the sink did not write, and leaves alone.
	strays []string
	// segments are those after the latest abort, in order of position.
	segments []segment
	damaged  []segment
	// aborted is the position of the latest abort, or 0.
	aborted        uint64
	oldest, newest time.Time
}

type stagedFile struct {
	name     string
	position uint64
}

// parseStaging also warns of strays.
func (s *RawSink) parseStaging(files []store.File) (staging, error) {
	st, err := parseStaging(files)
	for _, name := range st.strays {
		s.warnings.warn(name, "passing over a stray file in staging; move it away", "file", s.store.URI(name))
	}
	return st, err
}

func parseStaging(files []store.File) (staging, error) {
	var st staging
	for _, file := range files {
		base := path.Base(file.Name)
		position, err := strconv.ParseUint(base[:min(len(base), 20)], 10, 64)
		match := segmentName.FindStringSubmatch(base)
		switch {
		case err == nil && base == abortName(position):
			st.aborted = max(st.aborted, position)
		case laterName.MatchString(base):
			return staging{}, fmt.Errorf("%s was staged by a newer release; upgrade this program", file.Name)
		case err != nil || match == nil:
			st.strays = append(st.strays, file.Name)
			continue
		case match[6] == damagedSuffix:
			st.damaged = append(st.damaged, parseSegment(position, match))
		default:
			st.segments = append(st.segments, parseSegment(position, match))
		}
		st.files = append(st.files, stagedFile{file.Name, position})
		if st.oldest.IsZero() || file.Modified.Before(st.oldest) {
			st.oldest = file.Modified
		}
		if file.Modified.After(st.newest) {
			st.newest = file.Modified
		}
	}
	slices.SortFunc(st.segments, func(a, b segment) int {
		return cmp.Or(cmp.Compare(a.position, b.position), cmp.Compare(a.end, b.end))
	})
	st.abortAt(st.aborted)
	return st, nil
}

func parseSegment(position uint64, match []string) segment {
	number := func(i int) int64 {
		n, _ := strconv.ParseInt(match[i], 10, 64) // The pattern admits only numbers that fit.
		return n
	}
	return segment{position: position, attempt: number(2), start: number(3), end: number(4), rows: number(5)}
}

func (st *staging) abortAt(position uint64) {
	st.aborted = max(st.aborted, position)
	st.segments = slices.DeleteFunc(st.segments, func(s segment) bool { return s.position <= st.aborted })
}

// chain returns sound segments of the attempt that cover its payload from the
// first byte, as far towards end as there is no gap. Each adds bytes to the one
// before, and may overlap it, since two writers may have staged the same rows.
func (st *staging) chain(attempt, end int64) []segment {
	usable := slices.DeleteFunc(slices.Clone(st.segments), func(s segment) bool {
		return s.attempt != attempt || s.end > end || slices.Contains(st.damaged, s)
	})
	slices.SortStableFunc(usable, func(a, b segment) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(b.end, a.end))
	})
	var chain []segment
	for _, s := range usable {
		if covered := reach(chain); s.start <= covered && s.end > covered {
			chain = append(chain, s)
		}
	}
	return chain
}

// reach returns the number of bytes that a chain covers.
func reach(chain []segment) int64 {
	if len(chain) == 0 {
		return 0
	}
	return chain[len(chain)-1].end
}

// namesUpTo returns the files at or before position.
func (st *staging) namesUpTo(position uint64) []string {
	var names []string
	for _, file := range st.files {
		if file.position <= position {
			names = append(names, file.name)
		}
	}
	return names
}

// listStaged returns the files in the partition's staging folder. Those in a subfolder
// are copies that someone has put aside.
func (s *RawSink) listStaged(ctx context.Context, id partition.ID) ([]store.File, error) {
	dir := stagingDir(id)
	files, err := s.listFiles(ctx, dir)
	if len(files) > 0 {
		s.NoteStaged(id)
	}
	return slices.DeleteFunc(files, func(file store.File) bool { return path.Dir(file.Name) != dir }), err
}

func (s *RawSink) listStaging(ctx context.Context, id partition.ID) (staging, error) {
	files, err := s.listStaged(ctx, id)
	if err != nil {
		return staging{}, err
	}
	return s.readStaging(ctx, id, files)
}

// readStaging makes sense of a listing of the partition's staging folder. It
// looks for remembered aborts afterwards, since they are remembered before they
// leave that folder.
func (s *RawSink) readStaging(ctx context.Context, id partition.ID, files []store.File) (staging, error) {
	st, err := s.parseStaging(files)
	if err != nil || len(st.files) == 0 {
		return st, err
	}
	if files, err = s.listFiles(ctx, abortsDir(id)); err != nil {
		return st, err
	}
	remembered, err := parseStaging(files)
	st.abortAt(remembered.aborted)
	return st, err
}
