def snap_constants(candidates, scorer):
    return []
