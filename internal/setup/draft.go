package setup

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/firebreak-ci/firebreak/internal/config"
	"github.com/firebreak-ci/firebreak/internal/yamlfile"
)

// draft is the configuration being written. Every change goes through the
// daemon's own parser, so a draft always loads, and config is what it means.
type draft struct {
	path   string
	text   []byte
	config *config.Config
}

// setting is a change to one dotted key. A nil value removes the key.
type setting struct {
	key     string
	value   *yaml.Node
	comment string
}

func newDraft(path string, text []byte) (*draft, error) {
	c, err := config.Parse(path, filepath.Dir(path), text)
	return &draft{path, text, c}, err
}

// quoted is text, whatever YAML would otherwise make of it.
func quoted(s string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: s, Style: yaml.DoubleQuotedStyle}
}

func bare(s string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: s} }

func quotedList(items []string) *yaml.Node {
	list := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
	for _, item := range items {
		list.Content = append(list.Content, quoted(item))
	}
	return list
}

func checkText(s string) error {
	if !utf8.ValidString(s) || strings.ContainsFunc(s, unicode.IsControl) {
		return fmt.Errorf("%q has a control character, or is not UTF-8", s)
	}
	return nil
}

// set makes all of the changes or none. Other keys and comments stay.
func (d *draft) set(settings ...setting) error {
	return d.edit(func(root *yaml.Node) {
		for _, s := range settings {
			put(root, strings.Split(s.key, "."), s)
		}
	})
}

func (d *draft) edit(change func(root *yaml.Node)) error {
	var doc yaml.Node
	if err := yaml.Unmarshal(d.text, &doc); err != nil {
		return fmt.Errorf("%s cannot be edited: %w; move it aside", d.path, err)
	}
	var text bytes.Buffer
	if len(doc.Content) == 0 {
		doc = yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{{}}}
		if comments := config.TrimSecret(d.text); len(comments) > 0 && utf8.Valid(comments) {
			fmt.Fprintf(&text, "%s\n\n", comments)
		}
	}
	change(doc.Content[0])
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(&doc), encoder.Close()); err != nil {
		return err
	}
	next, err := newDraft(d.path, text.Bytes())
	if problems := (yamlfile.Problems{}); errors.As(err, &problems) {
		return errors.New(problems[0].Message) // its line is in no file yet
	} else if err != nil {
		return err
	}
	*d = *next
	return nil
}

func put(parent *yaml.Node, path []string, s setting) {
	if parent.Kind != yaml.MappingNode {
		if s.value == nil {
			return
		}
		*parent = yaml.Node{Kind: yaml.MappingNode, HeadComment: parent.HeadComment}
	}
	at := 0
	for at < len(parent.Content) && parent.Content[at].Value != path[0] {
		at += 2
	}
	if at == len(parent.Content) {
		if s.value == nil {
			return
		}
		parent.Content = append(parent.Content, bare(path[0]), &yaml.Node{})
		if len(path) == 1 {
			parent.Content[at].HeadComment = s.comment
		}
	}
	switch old := parent.Content[at+1]; {
	case len(path) > 1:
		put(old, path[1:], s)
	case s.value == nil:
		parent.Content = slices.Delete(parent.Content, at, at+2)
	default:
		s.value.LineComment = old.LineComment
		parent.Content[at+1] = s.value
	}
}
