package registry

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"shadowlog/broker/access"
	"shadowlog/shadowindex"
)

type settings = shadowindex.SubjectSettings

// config is a subject's, or the default. What is not set is zero.
type config struct {
	Level     level `json:"compatibilityLevel,omitempty"`
	Normalize *bool `json:"normalize,omitempty"`
}

func (c config) normalizes() bool { return c.Normalize != nil && *c.Normalize }

func (c config) over(base config) config {
	return config{cmp.Or(c.Level, base.Level), cmp.Or(c.Normalize, base.Normalize)}
}

func configOf(s settings) (c config, _ error) {
	if s.Config == "" {
		return c, nil
	} else if err := json.Unmarshal([]byte(s.Config), &c); err != nil {
		return c, fmt.Errorf("the config of subject %q is damaged: %w", s.Subject, err)
	}
	return c, nil
}

// The modes.
const (
	readWrite        = "READWRITE"
	readOnly         = "READONLY"
	readOnlyOverride = "READONLY_OVERRIDE"
	importing        = "IMPORT"
)

func (s *snapshot) settings(subject string) settings {
	if i, found := slices.BinarySearchFunc(s.Subjects, settings{Subject: subject}, settings.Compare); found {
		return s.Subjects[i]
	}
	return settings{Subject: subject}
}

func withSettings(list []settings, s settings) []settings {
	return where(with(list, s), func(s settings) bool { return s.Config != "" || s.Mode != "" })
}

// config returns the one that holds for a subject.
func (s *snapshot) config(subject string) (config, error) {
	own, ownErr := configOf(s.settings(subject))
	global, err := configOf(s.settings(""))
	return own.over(global).over(config{Level: defaultLevel}), cmp.Or(ownErr, err)
}

// mode returns the one that holds for a subject.
func (s *snapshot) mode(subject string) string {
	global := s.settings("").Mode
	if global == readOnlyOverride {
		return global
	}
	return cmp.Or(s.settings(subject).Mode, global, readWrite)
}

func nameOf(subject string) string {
	if subject == "" {
		return "the registry"
	}
	return fmt.Sprintf("subject %q", subject)
}

func (s *snapshot) checkWritable(subject string) error {
	if mode := s.mode(subject); mode == readOnly || mode == readOnlyOverride {
		return fail(codeNotPermitted, "%s is in %s mode", nameOf(subject), mode)
	}
	return nil
}

// edit changes the settings of the request's subject, or the defaults. The caller has checked the right.
func (r *Registry) edit(q request, detail string, apply func(*snapshot, *settings) error) error {
	return r.change(q.Call, cmp.Or(q.subject, "every subject"), &detail, func(_ context.Context, v view) (*shadowindex.Registry, error) {
		next, own := v.Registry, v.settings(q.subject)
		if err := apply(v.snapshot, &own); err != nil {
			return nil, err
		}
		next.Subjects = withSettings(next.Subjects, own)
		return &next, nil
	})
}

func (r *Registry) mayEdit(q request) error {
	return r.view(q.Caller).need(access.AlterConfigs, q.subject)
}

func (r *Registry) getConfig(q request) (config, error) {
	return readSubject(r, q, func(v view) (config, error) {
		if q.subject != "" && !q.defaultToGlobal && v.settings(q.subject).Config == "" {
			return config{}, miss{fail(codeNoConfig, "subject %q has no config of its own", q.subject)}
		}
		return v.config(q.subject)
	})
}

// configChange takes the level under the name that a read gives it, too.
type configChange struct {
	Compatibility level `json:"compatibility,omitempty"`
	config
}

func (r *Registry) putConfig(q request) (configChange, error) {
	if err := r.mayEdit(q); err != nil {
		return configChange{}, err
	}
	asked, err := body[configChange](q, "compatibility", "compatibilityLevel", "normalize")
	if err != nil {
		return asked, err
	}
	wanted := config{level(strings.ToUpper(string(cmp.Or(asked.Compatibility, asked.Level)))), asked.Normalize}
	if !slices.Contains(levels, wanted.Level) && (wanted.Level != "" || wanted.Normalize == nil) {
		return asked, fail(codeBadLevel, "compatibility is one of %v, not %.40q", levels, wanted.Level)
	}
	detail, err := stored(wanted)
	if err != nil {
		return asked, err
	}
	return configChange{wanted.Level, config{Normalize: wanted.Normalize}}, r.edit(q, detail, func(s *snapshot, own *settings) error {
		old, err := configOf(*own)
		if err = cmp.Or(err, s.checkWritable(q.subject)); err == nil {
			own.Config, err = stored(wanted.over(old))
		}
		return err
	})
}

// deleteConfig answers with what held before.
func (r *Registry) deleteConfig(q request) (old config, _ error) {
	if err := r.mayEdit(q); err != nil {
		return old, err
	}
	err := r.edit(q, "", func(s *snapshot, own *settings) (err error) {
		if q.subject != "" && own.Config == "" {
			return noSubject(q.subject)
		}
		own.Config = ""
		old, err = s.config(q.subject)
		return cmp.Or(s.checkWritable(q.subject), err)
	})
	return old, err
}

type modeBody struct {
	Mode string `json:"mode"`
}

func (r *Registry) getMode(q request) (modeBody, error) {
	return readSubject(r, q, func(v view) (modeBody, error) {
		if q.subject != "" && !q.defaultToGlobal && v.settings(q.subject).Mode == "" {
			return modeBody{}, miss{fail(codeNoMode, "subject %q has no mode of its own", q.subject)}
		} else if v.followed {
			return modeBody{readOnly}, nil
		}
		return modeBody{v.mode(q.subject)}, nil
	})
}

func (r *Registry) putMode(q request) (modeBody, error) {
	if err := r.mayEdit(q); err != nil {
		return modeBody{}, err
	}
	asked, err := body[modeBody](q, "mode")
	if err != nil {
		return asked, err
	}
	modes := []string{readWrite, readOnly, readOnlyOverride, importing}
	if asked.Mode = strings.ToUpper(asked.Mode); !slices.Contains(modes, asked.Mode) {
		return asked, fail(codeBadMode, "mode is one of %v, not %.40q", modes, asked.Mode)
	}
	return asked, r.edit(q, asked.Mode, func(s *snapshot, own *settings) error {
		inScope := s.Versions
		if q.subject != "" {
			inScope = s.history(q.subject)
		}
		if asked.Mode == importing && own.Mode != importing && !q.force && slices.ContainsFunc(inScope, isLive) {
			return fail(codeNotPermitted, "%s has schemas, so IMPORT mode needs force=true", nameOf(q.subject))
		}
		own.Mode = asked.Mode
		return nil
	})
}

// deleteMode answers with the mode that the subject had, or the default that held.
func (r *Registry) deleteMode(q request) (old modeBody, _ error) {
	if err := r.mayEdit(q); err != nil {
		return old, err
	}
	err := r.edit(q, "", func(_ *snapshot, own *settings) error {
		if old.Mode, own.Mode = own.Mode, ""; old.Mode == "" && q.subject != "" {
			return noSubject(q.subject)
		}
		old.Mode = cmp.Or(old.Mode, readWrite)
		return nil
	})
	return old, err
}
