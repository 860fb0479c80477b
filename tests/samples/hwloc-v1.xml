<?xml version="1.0" encoding="UTF-8"?>
<topology>
<object type="Machine" cpuset="0x000000ff">
<object type="Socket" os_index="0" cpuset="0x000000ff">
<object type="NUMANode" os_index="0" cpuset="0x0000000f" local_memory="68719476736">
<object type="PCIDev" pci_busid="0000:05:00.0" pci_type="0300 [10de:1b81] [0000:0000] 00" pci_link_speed="15.754"/>
</object>
<object type="NUMANode" os_index="1" cpuset="0x000000f0"/>
</object>
</object>
</topology>
