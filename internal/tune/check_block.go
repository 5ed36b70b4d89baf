package tune

func queueFile(disk, name string) string { return "/sys/block/" + disk + "/queue/" + name }

func (k Kernel) solidState(disk string) bool { return k.text(queueFile(disk, "rotational")) == "0" }

func (k Kernel) scheduler(disk string) Finding {
	path := queueFile(disk, "scheduler")
	current, err := k.get(path)
	f := Finding{Check: "I/O scheduler", Subject: disk, Current: current, Recommended: current, Status: Fine}
	switch zoned := k.text(queueFile(disk, "zoned")); {
	case err != nil:
		return f.unreadable(path, err)
	case zoned != "" && zoned != "none":
		f.Why = "A zoned disk may rely on its scheduler to keep writes in order, so it is left alone."
	case !k.solidState(disk):
		f.Why = "The disk says that it rotates, and there a scheduler saves seeks, so it is left alone. Virtual disks often say so wrongly: if this one is an SSD, none suits it."
	default:
		f.Recommended = "none"
		f.Why = "Producers wait for each synced write, and an SSD has no seeks for a scheduler to save. Keep the scheduler if you rely on it for I/O priorities or weights."
		if current != "none" {
			return f.change(path, "none")
		}
	}
	return f
}

func (k Kernel) merges(disk string) Finding {
	path := queueFile(disk, "nomerges")
	current, err := k.get(path)
	f := Finding{Check: "nomerges", Subject: disk, Current: current, Recommended: "0", Status: Fine,
		Why: "0 lets the kernel join adjacent requests, such as the pieces of a large direct write. The log makes few and large writes, so turning that off saves next to no work."}
	switch {
	case err != nil:
		return f.unreadable(path, err)
	case current == "0":
	case k.solidState(disk):
		f.Status = Advice // someone chose this, and on an SSD it does little harm
	default:
		return f.change(path, "0")
	}
	return f
}
