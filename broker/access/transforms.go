package access

import "strings"

// transformPrefix starts the principal of a transform. No client can have one, since theirs start with UserPrefix.
const transformPrefix = "Transform:"

// TransformCaller is who a transform reads and writes as. The rights are checked when it is deployed.
func TransformCaller(name string) Caller {
	return Caller{Principal: transformPrefix + name, Super: true}
}

// IsTransform reports whether the caller is one from TransformCaller.
func (c Caller) IsTransform() bool { return strings.HasPrefix(c.Principal, transformPrefix) }
